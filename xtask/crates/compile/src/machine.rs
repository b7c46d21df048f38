//! What this machine, or the container around this process, has to give.

use std::path::Path;

/// This much is set aside for a compile that nothing is known about.
pub(crate) const BYTES_PER_JOB: u64 = 3 << 29;

/// Each version of control groups has a controller's name, a folder, and files for the limit and the use.
const CONTROL_GROUPS: [[&str; 4]; 2] = [
    ["", "/sys/fs/cgroup", "memory.max", "memory.current"],
    ["memory", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"],
];

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Gives one job for each core, as far as the memory goes. It is for tools whose work the pool may not see.
pub(crate) fn default_jobs() -> usize {
    (free_memory() / BYTES_PER_JOB).clamp(1, cores() as u64) as usize
}

/// Gives the bytes that a new process can take, or the largest number where that cannot be known.
pub(crate) fn free_memory() -> u64 {
    free_memory_by(|path| std::fs::read_to_string(path).unwrap_or_default())
}

fn free_memory_by(read: impl Fn(&Path) -> String) -> u64 {
    let field = |text: &str, name: &str| {
        text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    let mut free = field(&read("/proc/meminfo".as_ref()), "MemAvailable:").map_or(u64::MAX, |it| it << 10);
    let groups = read("/proc/self/cgroup".as_ref());
    for [controller, top, limit, used] in CONTROL_GROUPS {
        let own = groups.lines().find_map(|line| Some(line.split_once(&format!(":{controller}:/"))?.1));
        for group in Path::new(own.unwrap_or_default()).ancestors() {
            let file = |name| read(&Path::new(top).join(group).join(name));
            let Some(limit) = field(&file(limit), "") else { continue };
            // The kernel drops cached files when the memory is needed.
            let statistics = file("memory.stat");
            let cached = ["inactive_file ", "active_file "].map(|name| field(&statistics, name).unwrap_or(0));
            let used = field(&file(used), "").unwrap_or(0).saturating_sub(cached.iter().sum());
            free = free.min(limit.saturating_sub(used));
        }
    }
    free
}

/// Lets this process and its children have `wanted` of a resource, or as much as the system allows. Gives the limit.
#[cfg(target_os = "linux")]
pub(crate) fn raise_limit(resource: rustix::process::Resource, wanted: u64) -> u64 {
    use rustix::process::{Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(resource);
    let current = current.map(|current| current.max(maximum.unwrap_or(u64::MAX).min(wanted)));
    let _ = setrlimit(resource, Rlimit { current, maximum });
    getrlimit(resource).current.unwrap_or(u64::MAX)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn free(files: &[(&str, &str)]) -> u64 {
        free_memory_by(|path| files.iter().find(|it| path == Path::new(it.0)).map_or("", |it| it.1).into())
    }

    #[test]
    fn the_tightest_limit_counts_less_what_is_in_use() {
        let machine = ("/proc/meminfo", "MemTotal: 99 kB\nMemAvailable:    8 kB\n");
        assert_eq!(free(&[]), u64::MAX);
        assert_eq!(free(&[machine, ("/sys/fs/cgroup/memory.max", "max\n")]), 8192);
        assert_eq!(free(&[machine, ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "500\n")]), 500);
        let nested = [
            machine,
            ("/proc/self/cgroup", "0::/a/b\n"),
            ("/sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("/sys/fs/cgroup/a/memory.max", "1000\n"),
            ("/sys/fs/cgroup/a/memory.current", "900\n"),
            ("/sys/fs/cgroup/a/memory.stat", "anon 600\ninactive_file 200\nactive_file 100\n"),
        ];
        assert_eq!(free(&nested), 400);
    }
}
