//! Ends what a command has left running, even a daemon that has left its process group.

/// While it lives, this process inherits its descendants' orphans. Dropping it kills every child that is new
/// since then, so no other thread may start one meanwhile. Only Linux can do this.
pub struct Orphans {
    #[cfg(target_os = "linux")]
    earlier: Vec<rustix::process::Pid>,
}

#[cfg(not(target_os = "linux"))]
impl Orphans {
    pub fn adopt() -> Self {
        Self {}
    }
}

#[cfg(target_os = "linux")]
pub use linux::signal_descendants;

#[cfg(target_os = "linux")]
mod linux {
    use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid};

    use super::Orphans;

    /// Gives every process with its parent.
    fn processes() -> Vec<(Pid, Pid)> {
        let process = |entry: std::fs::DirEntry| {
            let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let stat = std::fs::read(entry.path().join("stat")).ok()?;
            // The program's name comes first, in brackets, and may hold anything. Then come its state and parent.
            let parent =
                String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
            Some((id, Pid::from_raw(parent)?))
        };
        std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(process).collect()
    }

    fn children() -> Vec<Pid> {
        processes().into_iter().filter(|(_, parent)| *parent == getpid()).map(|(id, _)| id).collect()
    }

    /// A parent gets the signal before its children, so that it starts no new ones.
    pub fn signal_descendants(signal: Signal) {
        let (all, mut parents) = (processes(), vec![getpid()]);
        while let Some(next) = parents.pop() {
            for (child, _) in all.iter().filter(|(_, parent)| *parent == next) {
                let _ = kill_process(*child, signal);
                parents.push(*child);
            }
        }
    }

    impl Orphans {
        pub fn adopt() -> Self {
            let _ = set_child_subreaper(Some(getpid()));
            Self { earlier: children() }
        }
    }

    impl Drop for Orphans {
        fn drop(&mut self) {
            // Each one that ends leaves its own children to this process.
            while let Some(orphan) = children().into_iter().find(|child| !self.earlier.contains(child)) {
                if kill_process(orphan, Signal::KILL)
                    .and_then(|()| waitpid(Some(orphan), WaitOptions::empty()))
                    .is_err()
                {
                    self.earlier.push(orphan);
                }
            }
            let _ = set_child_subreaper(None);
        }
    }
}
