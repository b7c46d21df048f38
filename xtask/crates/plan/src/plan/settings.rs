//! A target's flags and options, in the form in which a record keeps them.
//!
//! Records travel in the wheel, and the value of an option or a variable may be private. So a record holds only
//! a hash of such a value, which is enough to say that it changed.

use hipwheel_support::files::fingerprint;
use hipwheel_support::secrets::redact;

use super::Target;
use crate::matrix::{Driver, Project, Variables};

pub fn of(project: &Project, target: &Target) -> Variables {
    let plain = [
        ("build-type", project.build_type.clone()),
        ("glibc", target.glibc.map(|glibc| glibc.to_string()).unwrap_or_default()),
        ("cmake-targets", project.cmake_targets.join(" ")),
        (
            "hip-flags",
            if target.gpus().next().is_some() { shell_words::join(&target.hip_flags) } else { String::new() },
        ),
    ];
    let plain = plain.into_iter().filter(|(_, value)| !value.is_empty());
    let mut settings: Variables = plain.map(|(name, value)| (name.to_owned(), redact(&value, &[]))).collect();
    let mut hashed = vec![("cmake", &target.cmake), ("env", &target.env)];
    if project.driver == Driver::Pep517 {
        hashed.extend([
            ("wheel.env", &target.wheel.env),
            ("wheel.config-settings", &target.wheel.config_settings),
        ]);
    }
    for (key, values) in hashed {
        settings.extend(
            values.iter().map(|(name, value)| (format!("{key}.{name}"), fingerprint(&redact(value, &[])))),
        );
    }
    settings
}
