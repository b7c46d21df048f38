//! The machine's AMD GPUs, as the kernel driver lists them. That needs no SDK.

use std::path::Path;

use hipwheel_formats::rocm::GpuTarget;

const TOPOLOGY: &str = "/sys/class/kfd/kfd/topology/nodes";

pub fn find() -> Vec<GpuTarget> {
    in_topology(Path::new(TOPOLOGY))
}

fn in_topology(nodes: &Path) -> Vec<GpuTarget> {
    let gpu = |node: std::fs::DirEntry| {
        let properties = std::fs::read_to_string(node.path().join("properties")).ok()?;
        let number = properties.lines().find_map(|line| line.strip_prefix("gfx_target_version "))?;
        // Two decimal digits each for minor and stepping. A CPU's node has 0, which is no GPU's name.
        let number: u32 = number.trim().parse().ok()?;
        format!("gfx{}{:x}{:x}", number / 10_000, number / 100 % 100, number % 100).parse().ok()
    };
    let mut gpus: Vec<GpuTarget> =
        std::fs::read_dir(nodes).into_iter().flatten().flatten().filter_map(gpu).collect();
    gpus.sort();
    gpus
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_drivers_numbers_become_names_and_the_cpu_is_left_out() {
        let nodes = tempfile::tempdir().unwrap();
        for (node, number) in [0, 90010, 110501, 90402].into_iter().enumerate() {
            let folder = nodes.path().join(node.to_string());
            std::fs::create_dir(&folder).unwrap();
            std::fs::write(folder.join("properties"), format!("simd_count 4\ngfx_target_version {number}\n"))
                .unwrap();
        }
        let names: Vec<String> = in_topology(nodes.path()).iter().map(ToString::to_string).collect();
        assert_eq!(names, ["gfx1151", "gfx90a", "gfx942"]);
    }
}
