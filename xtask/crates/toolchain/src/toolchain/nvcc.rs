//! A CUDA toolkit that comes as NVIDIA's Python packages. From CUDA 13 they share the folder `nvidia/cu13`.

use std::path::Path;

use anyhow::Result;
use hipwheel_support::files::slashed;

use crate::engine::Environment;

const EXE: &str = std::env::consts::EXE_SUFFIX;

/// Gives the toolkit's root, if the virtual environment has one, after laying it out as builds expect.
pub fn complete(venv: &Path) -> Result<Option<String>> {
    let is_root = |folder: &Path| {
        folder.parent().is_some_and(|it| it.ends_with("site-packages/nvidia"))
            && folder.join(format!("bin/nvcc{EXE}")).is_file()
    };
    let entries = walkdir::WalkDir::new(venv).max_depth(5).into_iter().flatten();
    let Some(root) = entries.map(walkdir::DirEntry::into_path).filter(|it| is_root(it)).max() else {
        return Ok(None);
    };
    #[cfg(unix)]
    add_links(&root)?;
    Ok(Some(slashed(&root)))
}

/// A wheel cannot hold links. nvcc looks in `lib64`, and the linker looks for names without a version.
#[cfg(unix)]
fn add_links(root: &Path) -> Result<()> {
    let mut links = vec![(root.join("lib64"), "lib".to_owned())];
    for entry in fs_err::read_dir(root.join("lib")).into_iter().flatten() {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if let Some((stem, _)) = name.split_once(".so.") {
            links.push((root.join(format!("lib/{stem}.so")), name));
        }
    }
    links.sort();
    for (link, target) in links {
        if link.symlink_metadata().is_err() {
            fs_err::os::unix::fs::symlink(target, link)?;
        }
    }
    Ok(())
}

/// Puts the toolkit in front of any other that the machine has.
pub fn activate(root: &str, environment: &mut Environment) {
    environment.prepend("PATH", &[format!("{root}/bin")]);
    if cfg!(unix) {
        environment.prepend("LD_LIBRARY_PATH", &[format!("{root}/lib")]);
    }
    let compiler = format!("{root}/bin/nvcc{EXE}");
    let own = [("CUDACXX", &*compiler), ("CUDA_HOME", root), ("CUDA_PATH", root), ("CUDAToolkit_ROOT", root)];
    environment.variables.extend(own.map(|(name, value)| (name.to_owned(), value.to_owned())));
}
