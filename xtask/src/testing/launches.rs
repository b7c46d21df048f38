//! The HIP runtime's log of the kernels that it launches.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::Result;
use hipwheel_formats::binary::printable;
use hipwheel_toolchain::engine::{Environment, Job};

/// This has the bits for packets, kernels and graphs, and every bit that is newer than HIP 6.4. The rest of a log
/// would be several times as large.
const LOG_MASK: u32 = 0x7ff8_4088;
/// These come before a kernel's name when a graph launches it, under HIP 6 and HIP 7.
const GRAPH_MARKS: [&str; 2] = ["Graph shader name : ", "Graph ShaderName : "];
/// These come before its name when its packet is made, on Linux and on Windows. A graph that is only instantiated
/// makes packets too.
const PACKET_MARKS: [&str; 2] = ["ShaderName : ", "!\tkernel : "];
/// This says that a thread has put its last packet on a GPU's queue.
const DISPATCH_MARK: &str = "Dispatch Header";
const GRAPH_SIGN: &str = "[hipGraph]";
/// The runtime copies and fills memory with kernels of its own.
const BUILT_IN: &str = "__amd_rocclr_";

/// Makes each process of `job` log its launches into `folder`.
pub fn log_launches(environment: &Environment, job: Job, folder: &Path) -> Job {
    let settings = [
        // HIP 7.2 logs a dispatch, and a graph's launches, only from this level on.
        ("AMD_LOG_LEVEL", "5".to_owned()),
        ("AMD_LOG_MASK", LOG_MASK.to_string()),
        ("AMD_LOG_LEVEL_FILE", environment.path(&folder.join("hip"))),
        // The runtime empties a log that is larger than this many megabytes.
        ("AMD_LOG_LEVEL_SIZE", "1000000".to_owned()),
    ];
    job.with(&settings.map(|(name, value)| (name.to_owned(), value)).into())
}

/// The names are as the log spells them: a symbol, or what libstdc++ demangles it to.
#[derive(Debug, Default)]
pub struct Launches {
    pub launched: BTreeSet<String>,
    /// These may only have been captured in a graph, and the log cannot tell.
    pub unconfirmed: BTreeSet<String>,
    /// This is the latest of `launched`, with its time.
    last: Option<(u64, String)>,
    /// The log names some kernel, if only one of the runtime's own.
    pub names_kernels: bool,
    pub shows_dispatches: bool,
}

impl Launches {
    /// `earlier` is another log of the same runtime, which shows what kinds of line it writes.
    pub fn logged_in(folder: &Path, earlier: &Self) -> Result<Self> {
        let Self { names_kernels, shows_dispatches, .. } = *earlier;
        let mut launches = Self { names_kernels, shows_dispatches, ..Self::default() };
        for file in fs_err::read_dir(folder)? {
            launches.read(BufReader::new(fs_err::File::open(file?.path())?))?;
        }
        Ok(launches)
    }

    /// Reads the log of one process.
    fn read(&mut self, log: impl BufRead) -> Result<()> {
        let (mut packets, mut has_graph) = (HashMap::new(), false);
        for line in log.split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            let (time, thread) = time_and_thread(&line);
            let after =
                |marks: [&str; 2]| marks.iter().find_map(|mark| Some(line.split_once(mark)?.1.trim_end()));
            if let Some(name) = after(GRAPH_MARKS) {
                packets.remove(thread);
                self.add(time, name.rsplit_once(", device id").map_or(name, |(name, _)| name));
            } else if let Some(name) = after(PACKET_MARKS) {
                self.names_kernels = true;
                if self.shows_dispatches {
                    packets.insert(thread.to_owned(), name.to_owned());
                } else if !has_graph {
                    self.add(time, name);
                } else if !name.starts_with(BUILT_IN) {
                    self.unconfirmed.insert(printable(name.as_bytes()));
                }
            } else if line.contains(DISPATCH_MARK) {
                self.shows_dispatches = true;
                if let Some(name) = packets.remove(thread) {
                    self.add(time, &name);
                }
            } else {
                has_graph |= line.contains(GRAPH_SIGN);
            }
        }
        Ok(())
    }

    fn add(&mut self, time: u64, name: &str) {
        if name.is_empty() || name.starts_with(BUILT_IN) {
            return;
        }
        let name = printable(name.as_bytes());
        if self.last.as_ref().is_none_or(|(latest, _)| time >= *latest) {
            self.last = Some((time, name.clone()));
        }
        self.launched.insert(name);
    }

    pub fn last(&self) -> Option<&str> {
        self.last.as_ref().map(|(_, name)| name.as_str())
    }
}

/// Reads the start of a line, such as `:3:file.cpp :12: 1503 us: [pid:7 tid: 0x7f4f] …`.
fn time_and_thread(line: &str) -> (u64, &str) {
    let Some((before, after)) = line.split_once(" us:") else { return (0, "") };
    let time = before.rsplit([' ', ':']).next().and_then(|digits| digits.parse().ok());
    let thread = after.trim_start().strip_prefix("[pid").and_then(|rest| Some(rest.split_once(']')?.0));
    (time.unwrap_or(0), thread.unwrap_or(""))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is the number of a thread, and its message.
    fn read(shows_dispatches: bool, lines: &[(u8, &str)]) -> (Vec<String>, Vec<String>) {
        let line =
            |(thread, text): &(u8, &str)| format!(":3:  :0 : 12 us: [pid:7 tid: 0x{thread}] {text}\r\n");
        let mut launches = Launches { shows_dispatches, ..Launches::default() };
        launches.read(lines.iter().map(line).collect::<String>().as_bytes()).unwrap();
        (Vec::from_iter(launches.launched), Vec::from_iter(launches.unconfirmed))
    }

    const DISPATCH: &str = "SWq=0x1, HWq=0x2, id=1, Dispatch Header = 0xb02";

    #[test]
    fn a_packet_counts_once_its_own_thread_has_dispatched_it() {
        let lines = [
            (1, "ShaderName : captured()"),
            (2, "ShaderName : run()"),
            (2, DISPATCH),
            (2, DISPATCH),
            (1, "ShaderName : __amd_rocclr_copyBuffer"),
            (1, DISPATCH),
            (1, "ShaderName : captured()"),
            (1, "Graph ShaderName : seven(int, int), device id : 0"),
            (1, DISPATCH),
            (1, "Graph shader name : _Z3sixv"),
        ];
        assert_eq!(read(true, &lines).0, ["_Z3sixv", "run()", "seven(int, int)"]);
    }

    #[test]
    fn without_dispatches_a_name_after_a_graph_proves_nothing() {
        let lines =
            [(1, "!\tkernel : _Z1av"), (1, "[hipGraph] Add KernelNode(0x1)"), (1, "!\tkernel : _Z1bv")];
        assert_eq!(read(false, &lines), (vec!["_Z1av".to_owned()], vec!["_Z1bv".to_owned()]));
    }

    #[test]
    fn the_last_launch_is_the_latest_of_any_process() {
        let mut launches = Launches::default();
        for log in [":3:f :1: 0020 us:  ShaderName : late", ":3:f :1: 0003 us:  ShaderName : early"] {
            launches.read(log.as_bytes()).unwrap();
        }
        assert_eq!(launches.last(), Some("late"));
    }
}
