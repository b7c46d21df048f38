//! The JSON Schema of `matrix.yaml`, for editors. The types' doc comments are its descriptions.
//!
//! An editor reads the YAML first, so an unquoted `7.10` or `ON` reaches the schema as a number or a boolean.
//! Whatever hipwheel accepts must pass. The reverse does not hold: `plan` checks more.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::Rule;
use super::audit::Reason;
use super::{FORMAT, List, Literal, Matrix, Name, Pattern, Runner, Runners, Size, Subfolder, Words};
use crate::python::PlatformTag;
use crate::rocm::{Architecture, Backend, Os, ReleaseRange, RocmRelease};
use crate::support::text::join;

pub fn json_schema() -> Schema {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let generator = settings.with_transform(RecursiveTransform(as_typed)).into_generator();
    let mut schema = generator.into_root_schema_for::<Matrix>();
    schema.insert("title".to_owned(), json!("hipwheel's matrix.yaml"));
    if let Some(version) = schema.pointer_mut("/properties/version") {
        version["const"] = json!(FORMAT);
    }
    schema
}

/// Any scalar serves as free text, and a key with nothing after it as an empty list or map.
fn as_typed(schema: &mut Schema) {
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
    // Rust's names for its integers mean nothing to a validator.
    schema.remove("format");
    let (is_free, may_be_empty) = (schema.get("pattern").is_none(), schema.get("required").is_none());
    let Some(declared) = schema.get_mut("type") else { return };
    let kinds = declared.as_array().map_or(std::slice::from_ref(declared), Vec::as_slice);
    let widened = kinds.iter().filter_map(Value::as_str).flat_map(|kind| match kind {
        "string" if is_free => vec![kind, "number", "boolean"],
        "array" | "object" if may_be_empty => vec![kind, "null"],
        _ => vec![kind],
    });
    *declared = json!(widened.collect::<std::collections::BTreeSet<_>>());
}

/// One of `words` in any letter case. The list is what an editor offers.
fn one_of(words: impl IntoIterator<Item = impl ToString>) -> Schema {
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

fn text(examples: &[&str]) -> Schema {
    let mut schema = json_schema!({"type": "string"});
    if !examples.is_empty() {
        schema.insert("examples".to_owned(), json!(examples));
    }
    schema
}

fn one_or_many(item: Schema) -> Schema {
    json_schema!({"type": ["array", "string"], "items": item})
}

fn runner() -> Schema {
    json_schema!({
        "type": ["array", "object", "string"],
        "items": text(&["ubuntu-24.04", "self-hosted"]),
        "properties": {"group": text(&[]), "labels": one_or_many(text(&[]))},
        "additionalProperties": false,
    })
}

macro_rules! described {
    ($($type:ty => $schema:expr,)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    )*};
}

described! {
    Os => one_of([Os::Linux, Os::Windows]),
    Backend => one_of(Backend::ALL),
    super::Driver => one_of(super::Driver::ALL),
    super::Preset => one_of([super::Preset::Amd]),
    super::Per => one_of(super::Per::ALL),
    crate::python::PythonVersion => text(&["3.10", "3.13", "3.14t"]),
    crate::python::TorchVersion => text(&["2.12"]),
    super::Glibc => text(&["2.28", "2.17"]),
    Rule => one_of(Rule::all()),
    RocmRelease => json_schema!({"type": ["number", "string"], "pattern": r"^\s*\d+\.\d+(\.\d+)?\s*$", "examples": ["7.2.4"]}),
    ReleaseRange => text(&[">=7.0, <7.14"]),
    Architecture => text(&["gfx90a", "gfx942", "gfx1100", "gfx1201", "gfx11-generic"]),
    Name => json_schema!({"type": ["boolean", "number", "string"], "pattern": "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"}),
    Pattern => text(&["*_rocm*.so"]),
    Size => text(&["100 MiB", "30 GB"]),
    PlatformTag => text(&["manylinux_2_28_x86_64"]),
    super::Gpu => text(&["gfx942", "gfx1100"]),
    super::TimeLimit => text(&["30m"]),
    Subfolder => text(&[]),
    Reason => text(&[]),
    Literal => text(&[]),
    List => one_or_many(text(&[])),
    Runner => runner(),
    Runners => json_schema!({"anyOf": [
        runner(),
        {"type": "object", "propertyNames": one_of([Os::Linux, Os::Windows]), "additionalProperties": runner()},
    ]}),
}

impl<T: JsonSchema> JsonSchema for Words<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("Words of {}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        one_or_many(generator.subschema_for::<T>())
    }
}
