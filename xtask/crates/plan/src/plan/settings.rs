//! A build's flags and options, in the form in which a record keeps them.
//!
//! Records travel in the wheel, and the value of an option or a variable may be private. So a record holds only
//! a hash of such a value, which is enough to say that it changed.

use hipwheel_support::files::fingerprint;
use hipwheel_support::secrets::redact;
use hipwheel_support::text::join;

use super::{BuildSpec, CMakeRecipe, Pep517Recipe, Recipe, Target};
use crate::matrix::Variables;

impl BuildSpec {
    /// Gives each setting that shapes the build's files, by its key in the matrix. A setting that is empty
    /// is left out, so that a key which a later hipwheel adds leaves stored records valid.
    pub fn settings(&self) -> Variables {
        // The pattern names every field, so that a new one cannot be forgotten here.
        let Self {
            target,
            downloads,
            project,
            build_type: _,
            pass_env,
            recipe,
            id: _,
            package: _,
            requires: _,
            audit: _,
            output: _,
        } = self;
        let Target { glibc, cmake, env, hip_flags, build_requires, before_build, .. } = target;
        let mut plain = vec![
            ("build-type", self.chosen_build_type().unwrap_or_default().to_owned()),
            ("glibc", glibc.map(|glibc| glibc.to_string()).unwrap_or_default()),
            ("pass-env", pass_env.join(" ")),
        ];
        if target.gpus().next().is_some() {
            plain.push(("hip-flags", shell_words::join(hip_flags)));
        }
        let archives = downloads.iter().map(|it| format!("{} {}", it.sha256, it.into)).collect();
        for (key, list) in
            [("build-requires", build_requires), ("before-build", before_build), ("downloads", &archives)]
        {
            plain.extend((!list.is_empty()).then(|| (key, fingerprint(&redact(&list.join("\n"), &[])))));
        }
        let mut hashed = vec![("cmake", cmake), ("env", env)];
        match recipe {
            Recipe::CMake(CMakeRecipe { source, targets, libraries }) => plain.extend([
                ("driver", "cmake".to_owned()),
                ("cmake-source", source.to_string()),
                ("cmake-targets", targets.join(" ")),
                ("libraries", join(libraries, " ")),
            ]),
            Recipe::Pep517(Pep517Recipe { env, config_settings, variant: _, base: _ }) => {
                plain.extend([("driver", "pep517".to_owned()), ("wheel.source", project.to_string())]);
                hashed.extend([("wheel.env", env), ("wheel.config-settings", config_settings)]);
            }
        }
        let mut settings = Variables::new();
        for (name, value) in plain.into_iter().filter(|(_, value)| !["", "."].contains(&value.as_str())) {
            settings.insert(name.to_owned(), redact(&value, &[]));
        }
        for (key, values) in hashed {
            for (name, value) in values {
                settings.insert(format!("{key}.{name}"), fingerprint(&redact(value, &[])));
            }
        }
        settings
    }
}
