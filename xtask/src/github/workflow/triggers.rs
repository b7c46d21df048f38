//! What starts a run, and which runs may publish.

use std::collections::BTreeSet;

use hipwheel_formats::rocm::Os;
use hipwheel_plan::matrix::{Literal, WorkflowSettings};
use hipwheel_support::text::join;
use serde_yaml::{Mapping, Value};

use super::steps::slug;
use super::syntax::mapping;

// A called workflow sees its caller's event. Only a call has this input, which keeps it from publishing again
// what the workflow's own run of that tag or night publishes.
pub const PUBLISHES_TAG: &str =
    "github.event_name == 'push' && github.ref_type == 'tag' && !inputs.build-only";
pub const PUBLISHES_NIGHTLY: &str = "github.event_name == 'schedule' && !inputs.build-only";

pub fn events(settings: &WorkflowSettings, platforms: &BTreeSet<Os>) -> Mapping {
    let filters = [("branches", &settings.branches), ("tags", &settings.tags)];
    let filters = filters.into_iter().filter(|(_, patterns)| !patterns.is_empty());
    let push = mapping(filters.map(|(key, it)| (key, it.iter().map(Literal::to_string).collect::<Value>())));
    let schedule = settings.nightly.iter().map(|cron| mapping([("cron", cron.to_string())]));
    let events: [(&str, bool, Value); 5] = [
        ("push", !push.is_empty(), push.into()),
        ("pull_request", settings.pull_requests, Mapping::new().into()),
        ("schedule", settings.nightly.is_some(), schedule.collect()),
        ("workflow_dispatch", true, Mapping::new().into()),
        ("workflow_call", true, call(settings, platforms).into()),
    ];
    mapping(events.into_iter().filter(|(_, wanted, _)| *wanted).map(|(event, _, filters)| (event, filters)))
}

/// Gives what another workflow passes to this one, and gets back.
fn call(settings: &WorkflowSettings, platforms: &BTreeSet<Os>) -> Mapping {
    let build_only = mapping([
        ("description", Value::from("Build and test the wheels, and publish nothing")),
        ("type", "boolean".into()),
        ("default", true.into()),
    ]);
    let names = join(platforms.iter().map(|os| slug(*os)), ",");
    let wheels = mapping([
        (
            "description",
            "The artifacts with the tested wheels, as a `pattern` for download-artifact".to_owned(),
        ),
        ("value", if platforms.len() > 1 { format!("wheel-{{{names}}}") } else { format!("wheel-{names}") }),
    ]);
    let mut call = mapping([
        ("inputs", mapping([("build-only", build_only)])),
        ("outputs", mapping([("wheels", wheels)])),
    ]);
    // GitHub passes its own token by itself, and refuses to have it declared.
    let secrets =
        settings.secrets.iter().chain(&settings.password_secret).filter(|it| !it.starts_with("GITHUB_"));
    let secrets = mapping(secrets.map(|name| (name.as_str(), mapping([("required", false)]))));
    if !secrets.is_empty() {
        call.insert("secrets".into(), secrets.into());
    }
    call
}

/// A waiting run is dropped for a newer one whatever `cancel-in-progress` says, so each run of a tag has a group of
/// its own. A push must not cancel a nightly either. In a call `github.workflow` is the caller's name, and a group
/// that the caller shared would deadlock.
pub fn concurrency(settings: &WorkflowSettings) -> Mapping {
    let run = "github.ref_type == 'tag' && github.run_id || github.event_name == 'schedule' && 'nightly' || github.ref";
    mapping([
        ("group", format!("hipwheel-{}-${{{{ github.workflow }}}}-${{{{ {run} }}}}", settings.name)),
        (
            "cancel-in-progress",
            "${{ github.ref_type != 'tag' && github.event_name != 'schedule' }}".to_owned(),
        ),
    ])
}
