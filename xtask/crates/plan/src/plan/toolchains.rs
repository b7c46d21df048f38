//! The toolchain that a rule's or a target's keys name.

use hipwheel_formats::rocm::RocmRelease;
use hipwheel_support::error::{Fault, Hint};

use super::Toolchain;
use super::placeholders::{self, expand};
use super::resolve::EntryFault;
use crate::matrix::archive::{ArchiveUrl, parse_url};
use crate::matrix::{Debian, List, Pip, ToolchainRule};

pub(crate) fn rule_toolchain(rule: &ToolchainRule) -> Result<Option<Toolchain>, EntryFault> {
    toolchain(&rule.image, &rule.setup, &rule.debian, &rule.pip, rule.host)
}

pub fn toolchain(
    image: &Option<String>,
    setup: &List,
    debian: &Option<Debian>,
    pip: &Option<Pip>,
    host: bool,
) -> Result<Option<Toolchain>, EntryFault> {
    if let Some(reference) = image {
        placeholders::check(reference, &["rocm"]).map_err(|why| ("image", why))?;
        let (name, digest) =
            reference.split_once('@').map_or((reference.as_str(), None), |(a, b)| (a, Some(b)));
        let is_digest = |text: &str| {
            text.strip_prefix("sha256:").is_some_and(|hex| hex::decode(hex).is_ok_and(|it| it.len() == 32))
        };
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:{}[]".contains(c);
        if name.is_empty()
            || name.starts_with('-')
            || !name.chars().all(allowed)
            || !digest.is_none_or(is_digest)
        {
            return Err((
                "image",
                Fault::new(format!("`{reference}` is not an image such as NAME:TAG or NAME@sha256:DIGEST")),
            ));
        }
    } else if !setup.is_empty() {
        return Err(("setup", "`setup` needs an `image` beside it".into()));
    }
    let is_package = |name: &String| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:=~/".contains(c))
    };
    if let Some(name) = debian.iter().flat_map(|root| root.packages.iter()).find(|name| !is_package(name)) {
        return Err(("debian/packages", Fault::new(format!("`{name}` is not a Debian package name"))));
    }
    pip.iter().try_for_each(check_pip)?;
    let image = image.clone().map(|reference| Toolchain::Image { reference, setup: setup.to_vec() });
    let given = [
        image,
        debian.clone().map(Toolchain::Debian),
        pip.clone().map(Toolchain::Pip),
        host.then_some(Toolchain::Host),
    ];
    let mut given = given.into_iter().flatten();
    match (given.next(), given.next()) {
        (Some(first), Some(second)) => Err((
            second.kind(),
            Fault::new(format!("`{}` and `{}` are two toolchains; keep one", first.kind(), second.kind())),
        )),
        (only, _) => Ok(only),
    }
}

fn check_pip(sdk: &Pip) -> Result<(), EntryFault> {
    if sdk.packages.is_empty() && sdk.files.is_empty() {
        return Err(("pip", "`pip` needs `packages` or `files`".into()));
    }
    let filled =
        |text: &str| placeholders::check(text, &["rocm"]).map(|()| expand(text, &[("rocm", "0".to_owned())]));
    for url in sdk.files.iter() {
        filled(url).and_then(|url| url.parse::<ArchiveUrl>()).map_err(|why| ("pip/files", why))?;
    }
    if let Some(url) = &sdk.index {
        filled(url).and_then(|url| parse_url(&url)).map_err(|why| ("pip/index", why))?;
        if sdk.packages.is_empty() {
            return Err(("pip/index", "`index` needs `packages` beside it".into()));
        }
    }
    let tools = sdk.tools.as_deref().unwrap_or_default();
    for (key, requirements) in [("pip/packages", &sdk.packages[..]), ("pip/tools", tools)] {
        for requirement in requirements {
            filled(requirement).map_err(|why| (key, why))?;
            if !requirement.starts_with(|c: char| c.is_ascii_alphanumeric()) || requirement.contains("://") {
                let why = "each item must be a requirement such as `rocm[devel]==7.14.0`";
                return Err((
                    key,
                    Fault::new(why)
                        .hint("an index belongs under `index`, and an archive's URL under `files`"),
                ));
            }
        }
    }
    Ok(())
}

pub(crate) fn with_release(
    mut toolchain: Toolchain,
    rocm: Option<RocmRelease>,
) -> Result<Toolchain, EntryFault> {
    let texts: Vec<&mut String> = match &mut toolchain {
        Toolchain::Image { reference, setup } => setup.iter_mut().chain([reference]).collect(),
        Toolchain::Pip(sdk) => {
            let tools = sdk.tools.iter_mut().flat_map(|tools| &mut tools.0);
            sdk.index.iter_mut().chain(&mut sdk.packages.0).chain(&mut sdk.files.0).chain(tools).collect()
        }
        Toolchain::Debian(_) | Toolchain::Host => Vec::new(),
    };
    for text in texts {
        match rocm {
            Some(rocm) => *text = expand(text, &[("rocm", rocm.to_string())]),
            None if placeholders::mentions(text, "rocm") => {
                return Err(("", "only a HIP target has a `{rocm}`".into()));
            }
            None => {}
        }
    }
    Ok(toolchain)
}
