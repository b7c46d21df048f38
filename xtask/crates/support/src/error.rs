//! Errors are `anyhow` errors. One that knows what the user can do next carries that as a hint, as in
//! `anyhow!("there is no wheel").hint("run hipwheel wheel first")`.

use std::fmt::{self, Display};
use std::io::ErrorKind;
use std::process::ExitCode;

use super::ui;

/// What went wrong, and what to do about it. It prints as its message alone.
#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub message: String,
    pub hint: Option<String>,
    /// The call or the matrix is wrong. That gives exit code 2, where every other error gives 1.
    pub is_usage: bool,
}

impl Fault {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), hint: None, is_usage: false }
    }

    /// Gives the same fault as an error of the call or the matrix, with `place` in front of its message.
    pub fn usage_at(self, place: impl Display) -> anyhow::Error {
        Self { message: format!("{place}: {}", self.message), is_usage: true, ..self }.into()
    }

    /// Gives the message, and the hint on a line of its own.
    pub fn explained(&self) -> String {
        self.hint
            .as_ref()
            .map_or_else(|| self.message.clone(), |hint| format!("{}\nhint: {hint}", self.message))
    }

    /// Prints it, and gives the exit code for it.
    pub fn report(&self) -> ExitCode {
        ui::error(self.explained());
        ExitCode::from(if self.is_usage { 2 } else { 1 })
    }

    /// Joins all of `error`'s causes into one message.
    pub fn from_error(error: &anyhow::Error) -> Self {
        let faults = || error.chain().filter_map(|cause| cause.downcast_ref::<Self>());
        let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
        let of_full_disk = causes
            .any(|cause| cause.kind() == ErrorKind::StorageFull)
            .then(|| "the disk is full; free some space and run the command again".to_owned());
        Self {
            message: format!("{error:#}"),
            hint: of_full_disk.or_else(|| faults().find_map(|fault| fault.hint.clone())),
            is_usage: faults().any(|fault| fault.is_usage),
        }
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self::new(message)
    }
}

impl From<&str> for Fault {
    fn from(message: &str) -> Self {
        Self::new(message)
    }
}

pub trait Hint {
    /// Says what the user can do about this error.
    #[must_use]
    fn hint(self, hint: impl Display) -> Self;
}

impl Hint for Fault {
    fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }
}

impl Hint for anyhow::Error {
    fn hint(self, hint: impl Display) -> Self {
        Fault::from_error(&self).hint(hint).into()
    }
}

impl<T> Hint for anyhow::Result<T> {
    fn hint(self, hint: impl Display) -> Self {
        self.map_err(|error| error.hint(hint))
    }
}

/// Formats an error that says that the call or the matrix is wrong.
#[macro_export]
macro_rules! usage {
    ($($argument:tt)*) => {
        anyhow::Error::new($crate::error::Fault {
            is_usage: true,
            ..$crate::error::Fault::new(format_args!($($argument)*))
        })
    };
}

/// Gives an error's causes and its hint, as the user reads them.
pub fn explain(error: &anyhow::Error) -> String {
    Fault::from_error(error).explained()
}
