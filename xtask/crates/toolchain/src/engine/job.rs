use std::fmt;

use hipwheel_plan::matrix::Variables;

/// One command to run in an environment. Its paths are those that the environment sees.
#[derive(Debug, Clone, Default)]
pub struct Job {
    pub arguments: Vec<String>,
    pub folder: Option<String>,
    pub variables: Variables,
    /// Copied from the caller's environment by name, so that their values reach no command line.
    pub passed: Vec<String>,
    /// Connected to the user's terminal.
    pub interactive: bool,
    /// The last argument is a command line for `cmd`, which has quoting rules of its own.
    pub verbatim: bool,
}

impl Job {
    pub fn new<S: AsRef<str>>(arguments: impl IntoIterator<Item = S>) -> Self {
        Self::default().args(arguments)
    }

    /// A field that is documented as a command.
    pub fn shell(script: &str) -> Self {
        if cfg!(windows) {
            return Self { verbatim: true, ..Self::new(["cmd", "/D", "/S", "/C", &format!("\"{script}\"")]) };
        }
        Self::new(["sh", "-ec", script])
    }

    pub fn args<S: AsRef<str>>(mut self, arguments: impl IntoIterator<Item = S>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    pub fn within(mut self, folder: impl Into<String>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    pub fn with(mut self, variables: &Variables) -> Self {
        self.variables.extend(variables.clone());
        self
    }

    /// Names that the caller has not set are left out.
    pub fn passing<S: AsRef<str>>(mut self, names: impl IntoIterator<Item = S>) -> Self {
        let names = names.into_iter().map(|name| name.as_ref().to_owned());
        self.passed.extend(names.filter(|name| std::env::var_os(name).is_some()));
        self
    }

    pub(super) fn passed_values(&self) -> impl Iterator<Item = (&String, std::ffi::OsString)> {
        self.passed.iter().filter_map(|name| Some((name, std::env::var_os(name)?)))
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shell_words::join(&self.arguments))
    }
}
