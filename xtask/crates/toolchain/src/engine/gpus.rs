//! How a toolchain reaches this machine's AMD GPUs: through the kernel's driver or, under WSL, through Windows'.

use std::path::{Path, PathBuf};

use super::Mount;

/// This is the folder, under `/hipwheel`, that gets WSL's two libraries.
pub(super) const BRIDGE_MOUNT: &str = "wsl";
const DXCORE: &str = "usr/lib/wsl/lib/libdxcore.so";
const ROCDXG_FOLDERS: [&str; 4] = ["opt/rocm/lib", "opt/rocm/lib64", "usr/lib", "usr/lib/x86_64-linux-gnu"];

/// Gives the device files of this machine's AMD GPUs, if it has any.
pub fn gpu_devices() -> Vec<PathBuf> {
    gpu_devices_under(Path::new("/"))
}

/// Gives the libraries that lead from the HIP runtime to Windows' driver under WSL. Elsewhere there are none.
pub(super) fn wsl_bridge() -> Vec<Mount> {
    wsl_bridge_under(Path::new("/"))
}

fn gpu_devices_under(top: &Path) -> Vec<PathBuf> {
    let kfd = top.join("dev/kfd");
    if !kfd.exists() {
        return Vec::from_iter((!wsl_bridge_under(top).is_empty()).then(|| top.join("dev/dxg")));
    }
    let cards =
        std::fs::read_dir(top.join("dev/dri")).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut devices: Vec<PathBuf> = cards.filter(|path| !path.is_dir()).chain([kfd]).collect();
    devices.sort();
    devices
}

/// Every WSL has `/dev/dxg`, whoever made its GPU. Only AMD's librocdxg shows that HIP can use it.
fn wsl_bridge_under(top: &Path) -> Vec<Mount> {
    let is_wsl = top.join("dev/dxg").exists() && !top.join("dev/kfd").exists() && top.join(DXCORE).is_file();
    let names = ["librocdxg.so", "librocdxg.so.1"];
    let places = ROCDXG_FOLDERS.iter().flat_map(|folder| names.map(|name| top.join(folder).join(name)));
    let Some(rocdxg) = places.filter(|_| is_wsl).find_map(|path| dunce::canonicalize(path).ok()) else {
        return Vec::new();
    };
    let files =
        names.map(|name| (rocdxg.clone(), name)).into_iter().chain([(top.join(DXCORE), "libdxcore.so")]);
    files.map(|(file, name)| Mount::read_only(&file, &format!("{BRIDGE_MOUNT}/{name}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn touch(top: &Path, name: &str) {
        hipwheel_support::files::write(&top.join(name), "").unwrap();
    }

    #[test]
    fn only_a_machine_with_the_amd_driver_has_gpus_to_pass() {
        let top = tempfile::tempdir().unwrap();
        ["dev/dri/by-path/a", "dev/dri/renderD128"].iter().for_each(|name| touch(top.path(), name));
        assert!(gpu_devices_under(top.path()).is_empty());
        touch(top.path(), "dev/kfd");
        assert_eq!(
            gpu_devices_under(top.path()),
            ["dev/dri/renderD128", "dev/kfd"].map(|name| top.path().join(name))
        );
    }

    #[test]
    fn wsl_has_an_amd_gpu_only_with_amds_library() {
        let top = tempfile::tempdir().unwrap();
        ["dev/dxg", DXCORE].iter().for_each(|name| touch(top.path(), name));
        assert!(gpu_devices_under(top.path()).is_empty());
        touch(top.path(), "opt/rocm/lib/librocdxg.so.1");
        assert_eq!(gpu_devices_under(top.path()), [top.path().join("dev/dxg")]);
        let inside = Vec::from_iter(wsl_bridge_under(top.path()).into_iter().map(|mount| mount.inside));
        assert_eq!(
            inside,
            ["librocdxg.so", "librocdxg.so.1", "libdxcore.so"].map(|it| format!("/hipwheel/wsl/{it}"))
        );
    }
}
