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
mod linux {
    use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid};

    use super::Orphans;

    fn children() -> Vec<Pid> {
        let own = getpid().as_raw_nonzero().to_string();
        let child = |entry: std::fs::DirEntry| {
            let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let stat = std::fs::read(entry.path().join("stat")).ok()?;
            // The program's name comes first, in brackets, and may hold anything. Then come its state and parent.
            (String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)? == own).then_some(id)
        };
        std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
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
