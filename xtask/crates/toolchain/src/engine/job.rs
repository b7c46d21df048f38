use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;

use hipwheel_plan::matrix::Variables;

/// One command to run in an environment. Its paths are those that the environment sees.
#[derive(Debug, Clone, Default)]
pub struct Job {
    pub arguments: Vec<String>,
    pub folder: Option<String>,
    /// No engine puts a value of these, or of the passed ones, on a command line, which every user can read.
    pub variables: Variables,
    /// These are copied from the caller's environment, unless `variables` has them.
    pub passed: Vec<String>,
    /// The job is connected to the user's terminal.
    pub interactive: bool,
    /// The last argument is a command line for `cmd`, which has quoting rules of its own.
    pub verbatim: bool,
}

impl Job {
    pub fn new<S: AsRef<str>>(arguments: impl IntoIterator<Item = S>) -> Self {
        Self::default().args(arguments)
    }

    /// Makes a job of a field that is documented as a command.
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

    pub(super) fn values(&self) -> BTreeMap<&str, OsString> {
        let passed = self.passed.iter().filter_map(|name| Some((name.as_str(), std::env::var_os(name)?)));
        let mut values = BTreeMap::from_iter(passed);
        values.extend(self.variables.iter().map(|(name, value)| (name.as_str(), value.into())));
        values
    }

    /// Gives the variables to set for an engine's program, and the arguments for it to run inside.
    ///
    /// Under their own names, variables such as `HOME` and `LD_PRELOAD` would steer that program. So each travels
    /// under another, and a shell inside gives it its name back.
    pub(super) fn wrapped(&self) -> (BTreeMap<String, OsString>, Vec<String>) {
        let (mut carried, mut script) = (BTreeMap::new(), String::new());
        for (number, (name, value)) in self.values().into_iter().enumerate() {
            let carrier = format!("HIPWHEEL_CARRIED_{number}");
            script += &format!("export {}=\"${carrier}\"; unset {carrier}; ", shell_words::quote(name));
            carried.insert(carrier, value);
        }
        let shell = ["/bin/sh", "-c", &(script + r#"exec "$@""#), "sh"].map(str::to_owned);
        (carried, [&shell[..], &self.arguments].concat())
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shell_words::join(&self.arguments))
    }
}
