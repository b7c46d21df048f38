//! Every pass over a file repeats its warnings and errors. This prints each once, and names the GPUs of an
//! error that not all of them have.

use hipwheel_support::text::join;

use super::Finished;
use crate::launcher::driver::steps;

struct Message<'a> {
    text: String,
    /// This is its text without what differs between two GPUs' passes by itself.
    gist: String,
    gpus: Vec<&'a str>,
}

/// Joins what the passes printed. Each comes with its GPU, or none for the host.
pub fn merge(passes: &[(Option<&str>, &Finished)], scratch: &str) -> String {
    let mut merged: Vec<Message> = Vec::new();
    for (gpu, finished) in passes {
        let mut own = messages(finished.printed());
        if matches!(finished, Finished::Failed { .. }) && !own.iter().any(|it| it.contains("error: ")) {
            own.push("error: the compiler failed\n".to_owned());
        }
        for text in own {
            let gist = steps::replace_temporaries(&text, scratch, |_| String::new());
            let gist = gpu.map_or_else(|| gist.clone(), |gpu| gist.replace(gpu, ""));
            match merged.iter_mut().find(|it| it.text == text || it.gist == gist) {
                Some(known) => known.gpus.extend(gpu.filter(|it| !known.gpus.contains(it))),
                None => merged.push(Message { text, gist, gpus: Vec::from_iter(*gpu) }),
            }
        }
    }
    let count = passes.iter().filter(|(gpu, _)| gpu.is_some()).count();
    let untried = passes.iter().filter(|(_, it)| matches!(it, Finished::Dropped)).filter_map(|(gpu, _)| *gpu);
    let untried = join(untried, ", ");
    let named = |Message { mut text, gpus, .. }: Message| {
        let heading = text.split_inclusive('\n').find(|line| is_heading(line) && line.contains("error: "));
        if let Some(heading) = heading.filter(|_| (1..count).contains(&gpus.len())) {
            let note = match untried.is_empty() {
                true => format!("only for {}", join(gpus, ", ")),
                false => format!("for {}; the build stopped before {untried}", join(gpus, ", ")),
            };
            text = text.replacen(heading, &format!("{} ({note})\n", heading.trim_end()), 1);
        }
        text
    };
    merged.into_iter().map(named).collect()
}

/// Tells whether two runs have said the same, apart from how they counted it.
pub fn are_same(first: &str, second: &str) -> bool {
    messages(first) == messages(second)
}

/// A message is an include stack, a warning or error, its source lines, and its notes.
fn messages(output: &str) -> Vec<String> {
    let mut messages = vec![String::new()];
    let mut stack = String::new();
    for line in output.lines().filter(|line| !is_count(line)) {
        if line.contains("In file included from ") {
            stack.extend([line, "\n"]);
            continue;
        }
        if is_heading(line) {
            messages.push(String::new());
        }
        let last = messages.len() - 1;
        messages[last].extend([&std::mem::take(&mut stack), line, "\n"]);
    }
    messages.push(stack);
    messages
}

fn is_heading(line: &str) -> bool {
    !line.starts_with(' ') && ["warning: ", "error: ", "remark: "].iter().any(|it| line.contains(it))
}

fn is_count(line: &str) -> bool {
    line.starts_with(|c: char| c.is_ascii_digit()) && line.contains(" generated when compiling for ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::entry::{Kind, Name};

    fn made(printed: &str) -> Finished {
        let object = Name::hash(Kind::Object, "");
        Finished::Made { object, read: Vec::new(), printed: printed.into(), not_cached: None }
    }

    fn failed(printed: &str) -> Finished {
        Finished::Failed { printed: printed.into() }
    }

    fn merged(passes: &[Finished]) -> String {
        merge(&Vec::from_iter(["gfx1100", "gfx90a", "gfx942"].map(Some).into_iter().zip(passes)), "/t")
    }

    #[test]
    fn only_what_is_new_in_a_pass_is_kept() {
        let shared = "In file included from k.hip:1:\nh.h:2:1: warning: unused\n    2 | int error: x;\n\
                      In file included from k.hip:2:\ng.h:1:1: note: here\n";
        let own = "k.hip:9:1: warning: only gfx90a\nIn file included from k.hip:2:\ng.h:1:1: note: here\n";
        let first = format!("{shared}1 warning generated when compiling for gfx1100.\n");
        let second = format!("{own}{shared}2 warnings generated when compiling for gfx90a.\n");
        assert_eq!(merged(&[made(&first), made(&second), made("")]), format!("{shared}{own}"));
    }

    #[test]
    fn an_error_names_its_gpus_unless_all_have_it() {
        let link =
            |file| failed(&format!("lld: error: undefined symbol: f\n>>> referenced by /t/{file}.o:(k)\n"));
        assert_eq!(
            merged(&[made(""), link("k-gfx90a-12"), link("k-gfx942-34")]),
            "lld: error: undefined symbol: f (only for gfx90a, gfx942)\n>>> referenced by /t/k-gfx90a-12.o:(k)\n"
        );
        assert_eq!(merged(&[failed("error: no\n"), failed("error: no\n")]), "error: no\n");
        assert_eq!(
            merged(&[failed(""), made(""), Finished::Dropped]),
            "error: the compiler failed (for gfx1100; the build stopped before gfx942)\n"
        );
    }
}
