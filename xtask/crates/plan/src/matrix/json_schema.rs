//! The JSON Schema of `matrix.yaml`, for editors. The types' doc comments are its descriptions.
//!
//! An editor reads the YAML first, so an unquoted `7.10` or `ON` reaches the schema as a number or a boolean.
//! Whatever hipwheel accepts must pass. The reverse does not hold: `plan` checks more.

use std::borrow::Cow;

use hipwheel_formats::described;
use hipwheel_formats::rocm::Os;
use hipwheel_formats::schema::{one_of, text};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::Rule;
use super::audit::Reason;
use super::{FORMAT, List, Literal, Matrix, Name, Pattern, Runner, Runners, Size, Subfolder, Words};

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

described! {
    super::Driver => one_of(super::Driver::ALL),
    super::Preset => one_of([super::Preset::Amd]),
    super::Per => one_of(super::Per::ALL),
    super::TorchAbi => one_of(super::TorchAbi::ALL),
    super::IndexHost => one_of(super::IndexHost::ALL),
    super::Cron => text(&["0 3 * * *"]),
    super::Glibc => text(&["2.28", "2.17"]),
    Rule => one_of(Rule::all()),
    Name => json_schema!({"type": ["boolean", "number", "string"], "pattern": "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"}),
    Pattern => text(&["*_rocm*.so"]),
    Size => text(&["100 MiB", "30 GB"]),
    super::Gpu => text(&["gfx942", "gfx1100"]),
    super::TimeLimit => text(&["30m"]),
    Subfolder => text(&[]),
    super::Sha256 => text(&[]),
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
