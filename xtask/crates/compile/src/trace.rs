//! `--timings`: the Trace Event format, which Perfetto opens. A target is a process and a slot is a thread.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::summary::{Summary, Unit};
use super::task::Stage;

pub(crate) fn trace<'a>(targets: impl IntoIterator<Item = (&'a str, &'a Summary)>) -> Value {
    let mut events = Vec::new();
    for (process, (target, summary)) in (1..).zip(targets) {
        events.push(json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": target}}));
        let mut threads = BTreeSet::new();
        for (unit, span) in
            summary.units.iter().flat_map(|unit| unit.spans.iter().map(move |span| (unit, span)))
        {
            let thread = span.slot + 1;
            if threads.insert(thread) {
                let args = json!({"name": format!("job {thread}")});
                events.push(
                    json!({"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": args}),
                );
            }
            let has_used = |other: &&Unit| {
                let sources = match span.stage {
                    Stage::Preprocess | Stage::Link => &None,
                    Stage::FrontEnd => &other.front_end_of,
                    Stage::CodeGeneration | Stage::Whole => &other.code_of,
                };
                sources.is_some() && *sources == unit.architecture
            };
            let start = summary.units.partition_point(|other| other.file < unit.file);
            let of_file = summary.units[start..].iter().take_while(|other| other.file == unit.file);
            let users = Vec::from_iter(of_file.filter(has_used).map(Unit::pass));
            let stage =
                if span.stage == Stage::Whole { String::new() } else { format!(": {}", span.stage.name()) };
            events.push(json!({
                "ph": "X",
                "name": format!("{} ({}){stage}", unit.file, unit.pass()),
                "cat": unit.pass(),
                "pid": process,
                "tid": thread,
                "ts": span.start.as_micros() as u64,
                "dur": span.length.as_micros() as u64,
                "args": {"reason": unit.reason, "stage": span.stage.name(), "shared_with": users},
            }));
        }
    }
    json!({"traceEvents": events, "displayTimeUnit": "ms"})
}
