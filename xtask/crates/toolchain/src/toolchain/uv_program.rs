//! The pinned uv. It comes from its makers' wheel, which is looked for wherever the user's pip would look.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hipwheel_plan::matrix::archive::{ArchiveUrl, parse_url};
use hipwheel_support::error::Hint;
use hipwheel_support::{files, http};
use reqwest::Url;

use super::pip_settings::{PYPI, PipSettings, local_path, with_login};
use super::{Options, download, store};

pub const VERSION: &str = "0.14.0";
/// This is the wheel's platform and hash. The Linux programs are static, so they run in any toolchain.
const WHEEL: (&str, &str) = if cfg!(windows) {
    ("win_amd64", "bf2aa77b0798ddc74520593c4a89f37deca603761eec08a792587a934f42ecb3")
} else if cfg!(target_arch = "aarch64") {
    (
        "manylinux2014_aarch64.manylinux_2_17_aarch64.musllinux_1_1_aarch64",
        "8e0f49f43a6b8dffa1101e53543e751f8ef2b89e2554b820dfd556bc4a4ae3c3",
    )
} else {
    ("musllinux_1_1_x86_64", "f8931a38a233d76dcd5ce36056d53d5e9cd3d68b0eecbd8a4efdf059abdd731c")
};

/// Gives the program's path on the host.
pub fn fetch(settings: &PipSettings, options: &Options) -> Result<PathBuf> {
    let name = format!("uv{}", std::env::consts::EXE_SUFFIX);
    let folder = download::folder()?.join(format!("uv-{VERSION}"));
    let program = folder.join(&name);
    store::folder(&folder, "uv", || {
        let wheel = download::fetch_as_pip(&locate(settings, options)?, settings, options)?;
        let mut zip = zip::ZipArchive::new(fs_err::File::open(wheel)?)?;
        let mut member = zip.by_name(&format!("uv-{VERSION}.data/scripts/{name}"))?;
        files::publish(&folder, &program, |file| Ok(std::io::copy(&mut member, file).map(drop)?))?;
        #[cfg(unix)]
        fs_err::set_permissions(&program, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        Ok(())
    })?;
    Ok(program)
}

/// A private index may hold only its owner's packages, so PyPI comes last. The hash makes any source as good.
fn locate(settings: &PipSettings, options: &Options) -> Result<ArchiveUrl> {
    let name = format!("uv-{VERSION}-py3-none-{}.whl", WHEEL.0);
    let mut indexes = settings.indexes();
    indexes.extend((!indexes.is_empty() && !indexes.contains(&PYPI)).then_some(PYPI));
    let pages = indexes.iter().map(|index| format!("{}/uv/", index.trim_end_matches('/')));
    let mut faults = String::new();
    for page in settings.list("find-links").into_iter().map(str::to_owned).chain(pages) {
        match link_on(&page, &name, settings, options) {
            Ok(Some(url)) => return Ok(ArchiveUrl { url, name, sha256: Some(WHEEL.1.to_owned()) }),
            Ok(None) => {}
            Err(fault) => faults += &format!("\n    {}", fault.root_cause()),
        }
    }
    ensure!(!options.offline, anyhow!("uv has not been fetched yet").hint("run once without --offline"));
    Err(anyhow!("hipwheel needs {name}, and found it in none of pip's indexes and find-links{faults}").hint(
        "check pip's index, proxy and certificate settings, or put that file into a `find-links` folder",
    ))
}

fn link_on(page: &str, name: &str, settings: &PipSettings, options: &Options) -> Result<Option<Url>> {
    let (base, html) = match (local_path(page), parse_url(&with_login(page))) {
        (Some(folder), _) if folder.join(name).is_file() => {
            return Ok(Url::from_file_path(folder.join(name)).ok());
        }
        (Some(path), _) => {
            let file = if path.is_dir() { path.join("index.html") } else { path };
            let base = Url::from_file_path(&file).ok().context("the path is not absolute")?;
            (base, std::fs::read_to_string(file).unwrap_or_default())
        }
        (None, Ok(url)) if url.scheme() != "file" && !options.offline => {
            let client =
                settings.configure(http::client().timeout(Duration::from_secs(60)), &url)?.build()?;
            let response = client.get(url.clone()).header("Accept", "text/html").send();
            let response = response.and_then(|it| it.error_for_status()).map_err(|it| it.without_url())?;
            // The response's address has lost the login, which a relative link needs.
            let mut base = response.url().clone();
            if base.origin() == url.origin() {
                let _ = (base.set_username(url.username()), base.set_password(url.password()));
            }
            (base, response.text().map_err(|it| it.without_url())?)
        }
        _ => return Ok(None),
    };
    let links = html.split("href=").skip(1).filter_map(|rest| rest.split(['"', '\'']).nth(1));
    let mut urls = links.filter_map(|link| base.join(&link.split('#').next()?.replace("&amp;", "&")).ok());
    let Some(mut url) = urls.find(|url| url.path().ends_with(name)) else { return Ok(None) };
    if url.origin() == base.origin() {
        let _ = (url.set_username(base.username()), url.set_password(base.password()));
    }
    Ok(Some(url))
}
