//! JSON Schemas for the types that a matrix gives as text.

use hipwheel_support::text::join;
use schemars::{Schema, json_schema};
use serde_json::json;

use crate::python::tags::PythonTag;
use crate::python::{PlatformTag, PythonVersion, TorchVersion};
use crate::rocm::{Architecture, Backend, Os, ReleaseRange, RocmRelease};

/// Accepts one of `words` in any letter case. The list is what an editor offers.
pub fn one_of(words: impl IntoIterator<Item = impl ToString>) -> Schema {
    let words: Vec<String> = words.into_iter().map(|word| word.to_string()).collect();
    let any_case = |word: &String| -> String {
        let letter = |c: char| match c {
            '-' => "[-_]".to_owned(),
            _ => format!("[{}{}]", c.to_ascii_uppercase(), c.to_ascii_lowercase()),
        };
        word.chars().map(letter).collect()
    };
    let pattern = format!(r"^\s*({})\s*$", join(words.iter().map(any_case), "|"));
    json_schema!({"anyOf": [{"enum": words}, {"type": "string", "pattern": pattern}]})
}

pub fn text(examples: &[&str]) -> Schema {
    let mut schema = json_schema!({"type": "string"});
    if !examples.is_empty() {
        schema.insert("examples".to_owned(), json!(examples));
    }
    schema
}

/// Gives each type its schema.
#[macro_export]
macro_rules! described {
    ($($type:ty => $schema:expr,)*) => {$(
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                $schema
            }
        }
    )*};
}

described! {
    Os => one_of([Os::Linux, Os::Windows]),
    Backend => one_of(Backend::ALL),
    PythonVersion => text(&["3.10", "3.13", "3.14t"]),
    TorchVersion => text(&["2.12"]),
    RocmRelease => json_schema!({"type": ["number", "string"], "pattern": r"^\s*\d+\.\d+(\.\d+)?\s*$", "examples": ["7.2.4"]}),
    ReleaseRange => text(&[">=7.0, <7.14"]),
    Architecture => text(&["gfx90a", "gfx942", "gfx1100", "gfx1201", "gfx11-generic"]),
    PythonTag => text(&["py3", "cp310-abi3"]),
    PlatformTag => text(&["manylinux_2_28_x86_64"]),
}
