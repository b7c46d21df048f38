//! The names of a build's pieces of work.

use serde::{Deserialize, Serialize};

/// One pass over one file, or one link.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UnitId {
    /// This tells apart two compiles of one source file.
    pub object: String,
    pub file: String,
    /// It is `None` for the host pass, and for a file that is compiled in one piece.
    pub architecture: Option<String>,
}

/// What one run of the compiler does for a unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stage {
    Preprocess,
    FrontEnd,
    CodeGeneration,
    /// It goes from the source to the output, as a plain build does.
    Whole,
    Link,
}

impl Stage {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Preprocess => "preprocess",
            Self::FrontEnd => "front end",
            Self::CodeGeneration => "code generation",
            Self::Whole => "compile",
            Self::Link => "link",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub milliseconds: u64,
    /// This is the peak of its largest process, in bytes.
    pub memory: u64,
}
