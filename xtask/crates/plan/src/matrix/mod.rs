//! Finds and reads `matrix.yaml`, and points at what is wrong in it.

pub mod archive;
mod audit;
mod cron;
mod download;
mod glibc;
mod json_schema;
mod preset;
mod releases;
mod rule;
mod runner;
mod schema;
mod test;
mod values;
mod wheel;
mod workflow;
mod yaml;

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

pub use audit::{AuditSettings, Waiver};
pub use cron::Cron;
pub use download::{Download, Sha256};
pub use glibc::Glibc;
pub use json_schema::json_schema;
pub use preset::Preset;
pub use releases::{RELEASES, Release};
pub use rule::Rule;
pub use runner::{Runner, Runners};
pub use schema::*;
pub use test::{Gpu, TimeLimit};
pub use values::{List, Name, Pattern, Size, Subfolder, Words};
pub use wheel::{Driver, Families, IndexHost, Per, TorchAbi, WheelSettings};
pub use workflow::{Literal, WorkflowSettings};
use yaml::Position;

use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::places::Places;
use hipwheel_support::text::nearest;
use hipwheel_support::usage;

pub const FILE_NAME: &str = "matrix.yaml";
const MAX_BYTES: u64 = 1_000_000;

/// A matrix with the text that it came from.
#[derive(Debug, Clone)]
pub struct MatrixFile {
    pub matrix: Matrix,
    source: Source,
}

#[derive(Debug, Clone)]
struct Source {
    /// Absolute.
    path: PathBuf,
    text: String,
}

impl MatrixFile {
    /// The named file, else the nearest one from the current folder upward, if there is one.
    pub fn find(named: Option<&Path>) -> Result<Option<Self>> {
        let nearest = || {
            let current = std::env::current_dir().ok()?;
            current.ancestors().map(|folder| folder.join(FILE_NAME)).find(|path| path.is_file())
        };
        named.map(Path::to_owned).or_else(nearest).map(|path| Self::read(&path)).transpose()
    }

    pub fn require(named: Option<&Path>) -> Result<Self> {
        Self::find(named)?.ok_or_else(|| {
            usage!("no {FILE_NAME} in this folder or above it")
                .hint("name one with --matrix, or run `hipwheel init`")
        })
    }

    fn read(path: &Path) -> Result<Self> {
        let unreadable = |error: std::io::Error| usage!("cannot read {}: {error}", path.display());
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(unreadable)?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(usage!("{} is too large: the limit for a matrix is 1 MB", path.display()));
        }
        let text = hipwheel_support::text::decode(&bytes);
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(
                usage!("{} is not valid UTF-8", path.display()).hint("save it with the UTF-8 encoding")
            );
        }
        let absolute = std::path::absolute(path).map_err(unreadable)?;
        let folder = dunce::canonicalize(absolute.parent().unwrap_or(&absolute)).map_err(unreadable)?;
        Self::parse(folder.join(path.file_name().unwrap_or_default()), &text)
    }

    pub fn parse(path: PathBuf, text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(expecting = "the keys of a matrix")]
        struct Header {
            #[serde(default = "current", deserialize_with = "values::whole_number")]
            version: u32,
        }
        /// A missing version is reported with the other missing keys.
        fn current() -> u32 {
            FORMAT
        }

        let source = Source { path, text: text.to_owned() };
        yaml::check_text(text).map_err(|(at, message)| source.error(Some(at), message))?;
        let located = |error| source.yaml_error(&error, yaml::position_of(&error));
        yaml::check_structure(text).map_err(located)?;
        // The version comes first: a newer file's unknown keys are not the cause.
        let header: Header = serde_yaml::from_str(text).map_err(located)?;
        if header.version != FORMAT {
            let version = header.version;
            let hint =
                if version > FORMAT { "the file is newer; upgrade hipwheel" } else { "write `version: 1`" };
            let message =
                Fault::new(format!("format version {version}, and this hipwheel reads version {FORMAT}"))
                    .hint(hint);
            return Err(source.error(yaml::locate(text, "version"), message));
        }
        let mut matrix: Matrix =
            yaml::read_keeping_decimals(text).map_err(|(error, at)| source.yaml_error(&error, at))?;
        if let Some(preset) = matrix.preset {
            preset.add_to(&mut matrix);
        }
        Ok(Self { matrix, source })
    }

    pub fn path(&self) -> &Path {
        &self.source.path
    }

    pub fn places(&self) -> Places {
        Places { root: self.source.path.parent().map(Path::to_owned).unwrap_or_default() }
    }

    /// An error that points at the node at `path`, such as `targets/3/rocm`.
    pub fn error_at(&self, path: &str, fault: impl Into<Fault>) -> anyhow::Error {
        self.source.error(yaml::locate(&self.source.text, path), fault)
    }
}

impl Source {
    fn error(&self, at: Option<Position>, fault: impl Into<Fault>) -> anyhow::Error {
        let current = std::env::current_dir().unwrap_or_default();
        let file = self.path.strip_prefix(current).unwrap_or(&self.path).display();
        let (line, column) = at.unwrap_or((1, 1));
        let mut fault = fault.into();
        // Such a character often breaks a later line, so any in the file is worth naming.
        match yaml::invisible_character(&self.text, line) {
            Some((found, what)) if found == line || fault.hint.is_none() => {
                fault.hint =
                    Some(format!("line {found} holds {what}, which YAML reads as part of a word; retype it"));
            }
            _ => {}
        }
        let excerpt = match self.text.lines().nth(line - 1) {
            // A URL that is mistyped may hold a password where no parser would look for one.
            Some(text) if text.contains("://") && text.contains(['@', '?']) => String::new(),
            Some(text) if text.len() <= 240 => {
                format!("\n{line:>5} | {}\n      | {:>column$}", text.replace('\t', " "), '^')
            }
            _ => String::new(),
        };
        Fault { message: fault.message + &excerpt, ..fault }.usage_at(format_args!("{file}:{line}:{column}"))
    }

    fn yaml_error(&self, error: &serde_yaml::Error, at: Option<Position>) -> anyhow::Error {
        let mut message = error.to_string();
        let mut hint = None;
        if let Some((line, column)) = yaml::position_of(error) {
            message = message.replacen(&format!(" at line {line} column {column}"), "", 1);
            let text = self.text.lines().nth(line - 1).unwrap_or_default();
            let indent = &text[..text.len() - text.trim_start().len()];
            if indent.contains('\t') {
                hint = Some("this line is indented with a tab, and YAML allows only spaces".to_owned());
            } else if [": >=", ": !=", ": *_"].iter().any(|start| text.contains(start)) {
                hint = Some("quote a value that starts with `>`, `!` or `*`, as in \">=7.0\"".to_owned());
            }
        }
        if let Some((path, rest)) = message.split_once("unknown field ") {
            let mut quoted = rest.split('`').skip(1).step_by(2);
            let suggestion = quoted.next().and_then(|key| nearest(key, quoted));
            hint = suggestion.map(|key| format!("did you mean `{key}`?")).or(hint);
            message = format!("{path}unknown key {rest}");
        } else if message.contains("invalid type: map, expected a string") {
            hint = Some("quote a value that starts with `{`, as in \"{backend}\"".to_owned());
        } else if message.contains("duplicate key") {
            hint = Some("YAML takes a key once, so put what both hold under the first".to_owned());
        } else if message.contains("while parsing a flow") && hint.is_none() {
            hint = Some(
                "between `{}` or `[]`, quote a value with a brace or a comma, as in \"rocm{rocm}\""
                    .to_owned(),
            );
        } else if message.contains("repetition limit") {
            message = "its aliases expand past the limit".to_owned();
        } else if message.contains("recursion limit") {
            message = "nested too deeply, or an alias holds itself".to_owned();
        }
        let message = message
            .replace("missing field", "missing key")
            .replace("expected u32", "expected an unquoted whole number");
        self.error(at, Fault { hint, ..Fault::new(message) })
    }
}
