//! `--timings`: the Trace Event format, which Perfetto opens. A target is a process and a slot is a thread.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::summary::Summary;

pub(crate) fn trace<'a>(targets: impl IntoIterator<Item = (&'a str, &'a Summary)>) -> Value {
    let mut events = Vec::new();
    for (process, (target, summary)) in (1..).zip(targets) {
        events.push(json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": target}}));
        let mut threads = BTreeSet::new();
        for (unit, span) in summary.units.iter().filter_map(|unit| Some((unit, unit.span?))) {
            let thread = span.slot + 1;
            if threads.insert(thread) {
                let args = json!({"name": format!("job {thread}")});
                events.push(
                    json!({"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": args}),
                );
            }
            events.push(json!({
                "ph": "X",
                "name": format!("{} ({})", unit.file, unit.pass()),
                "cat": unit.pass(),
                "pid": process,
                "tid": thread,
                "ts": span.start.as_micros() as u64,
                "dur": span.length.as_micros() as u64,
                "args": {"reason": unit.reason},
            }));
        }
    }
    json!({"traceEvents": events, "displayTimeUnit": "ms"})
}
