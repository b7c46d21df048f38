//! Which run may use the remote cache. A release reads nothing that a pull request could have written.

use hipwheel_plan::matrix::WorkflowSettings;
use hipwheel_plan::matrix::archive::parse_url;
use serde_yaml::Mapping;

use super::steps::{A_RELEASE, NOT_A_RELEASE};
use super::syntax::{Step, mapping};

const ADDRESS: &str = "HIPWHEEL_REMOTE_CACHE";
const TOKEN: &str = "HIPWHEEL_REMOTE_CACHE_TOKEN";
const READ_ONLY: &str = "HIPWHEEL_REMOTE_CACHE_READ_ONLY";
/// This is a secret that only the workflow knows: it is what a pull request gets as its token.
const READ_TOKEN: &str = "HIPWHEEL_REMOTE_CACHE_READ_TOKEN";
const A_PULL_REQUEST: &str = "github.event_name == 'pull_request'";
const NO_PULL_REQUEST: &str = "github.event_name != 'pull_request'";

/// Gives an expression that gives `value` to the runs that may have it, and nothing to the others.
fn guarded(settings: &WorkflowSettings, value: &str, can_write: bool) -> String {
    let conditions = [(!settings.release_cache, NOT_A_RELEASE), (can_write, NO_PULL_REQUEST)];
    let conditions: String = conditions.iter().filter(|it| it.0).map(|it| format!("{} && ", it.1)).collect();
    format!("{conditions}{value}")
}

/// Gives the workflow's `env`.
pub fn variables(settings: &WorkflowSettings) -> Mapping {
    let value = |name: &str, text: &str| {
        let has_login = parse_url(text).is_ok_and(|url| !url.username().is_empty() || url.query().is_some());
        let quoted = format!("'{}'", text.replace('\'', "''"));
        match guarded(settings, &quoted, name == TOKEN || has_login) {
            guarded if [ADDRESS, TOKEN].contains(&name) && guarded != quoted => {
                format!("${{{{ {guarded} || '' }}}}")
            }
            _ => text.to_owned(),
        }
    };
    let mut variables = mapping(settings.env.iter().map(|(name, text)| (name.as_str(), value(name, text))));
    let names = || settings.env.keys().chain(settings.secrets.iter());
    if names().any(|name| name == ADDRESS) && !names().any(|name| name == READ_ONLY) {
        variables.insert(READ_ONLY.into(), format!("${{{{ {A_PULL_REQUEST} || {A_RELEASE} }}}}").into());
    }
    variables
}

/// Gives `step` the repository's secrets. An address that is kept secret may hold a password.
pub fn with_secrets(settings: &WorkflowSettings, step: Step) -> Step {
    let has = |name: &str| settings.secrets.iter().any(|it| it == name);
    let for_writers = |name: &str| guarded(settings, &format!("secrets.{name}"), true);
    let for_readers = guarded(settings, &format!("secrets.{READ_TOKEN}"), false);
    settings.secrets.iter().fold(step, |step, name| match name.as_str() {
        TOKEN if has(READ_TOKEN) => {
            step.env(TOKEN, &format!("{} || {for_readers} || ''", for_writers(TOKEN)))
        }
        READ_TOKEN if has(TOKEN) => step,
        READ_TOKEN => step.env(TOKEN, &format!("{for_readers} || ''")),
        ADDRESS | TOKEN => step.env(name, &format!("{} || ''", for_writers(name))),
        _ => step.env(name, &format!("secrets.{name}")),
    })
}

/// Covers what the matrix does not show: a server that the runner or `setup` names, and the runner's own disk.
pub fn start_release_cold(settings: &WorkflowSettings) -> Option<Step> {
    let script = format!(
        "echo \"{ADDRESS}=\" >> \"$GITHUB_ENV\"\n\
         echo \"HIPWHEEL_CACHE_DIR=$RUNNER_TEMP/hipwheel/cache\" >> \"$GITHUB_ENV\"\n"
    );
    (!settings.release_cache).then(|| Step::run("Use no earlier cache", script).when(A_RELEASE))
}
