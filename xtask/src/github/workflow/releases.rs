//! GitHub's releases: those of tags, those of nights, and the pip index on GitHub Pages that links to their files.

use hipwheel_formats::rocm::Os;
use hipwheel_plan::plan::{Plan, WheelPlan};

use super::jobs::{HOSTED_LINUX, Jobs};
use super::publishing::{attaches, is_surely_local};
use super::steps::{self, A_RELEASE};
use super::syntax::{Job, Step, mapping};
use super::triggers::PUBLISHES_NIGHTLY;

/// This job comes before all others, and says whether there is anything new to build tonight.
pub const NIGHT: &str = "night";
pub const MAX_FILES: usize = 1000;
const MAX_FILE_BYTES: u64 = (2 << 30) - 1;

/// It follows a line that sets `tag`.
const LOOK: &str = r#"if gh release view "$tag" > /dev/null 2>&1; then
  echo "There is nothing new to build: $tag is published."
else
  echo "tag=$tag" >> "$GITHUB_OUTPUT"
fi
"#;
const START_GIT: &str = r#"gh auth setup-git
git init --quiet --initial-branch gh-pages site
git -C site remote add origin "$GITHUB_SERVER_URL/$GH_REPO"
git -C site config user.name 'github-actions[bot]'
git -C site config user.email '41898282+github-actions[bot]@users.noreply.github.com'
"#;
/// The list has the newest release first.
const FIND_EXPIRED: &str = r#"gh release list --limit 1000 --json tagName --jq '.[].tagName' |
  awk -v start="$PREFIX" -v own="$TAG" -v keep="$KEEP" \
    'index($0, start) == 1 && substr($0, length(start) + 1) ~ /^[0-9]/ && $0 != own && ++older >= keep' > expired
"#;
/// A tag on the built commit would become the version of a project that asks `git describe`. So it gets a commit
/// of its own, which no branch reaches.
const TAG_NIGHT: &str = r#"empty=$(git -C site commit-tree -m "Built from $GITHUB_SHA" "$(git -C site mktree < /dev/null)")
git -C site push --quiet --force origin "$empty:refs/tags/$TAG"
"#;
const DELETE_EXPIRED: &str =
    r#"xargs --no-run-if-empty --max-args 1 gh release delete --yes --cleanup-tag < expired"#;
/// It is a file, since a later step may have to run it again.
const ADD_TO_INDEX: &str = r#"cat > add-to-index <<'END'
set -euo pipefail
files=$GITHUB_SERVER_URL/$GH_REPO/releases/download
branch=$(git -C site ls-remote origin refs/heads/gh-pages)
if [ -n "$branch" ]; then
  git -C site fetch --quiet --depth 1 origin refs/heads/gh-pages
  git -C site reset --quiet --hard FETCH_HEAD
else
  touch site/.nojekyll
fi
forget=()
while read -r old; do forget+=(--forget "$files/$old"); done < expired
hipwheel index dist/*.whl --out site/whl --base-url "$files/$TAG" --metadata-out dist --new-project "${forget[@]}"
git -C site add --all --force
git -C site diff --cached --quiet || git -C site commit --quiet --message "Add $TAG"
END
touch expired
bash add-to-index
"#;
/// Git refuses the push if another run has changed the index meanwhile, so no entry is lost. A push with the job's
/// token need not start a build of the site.
const PUSH_INDEX: &str = r#"for attempt in 1 2 3 4 5; do
  if git -C site push --quiet origin HEAD:refs/heads/gh-pages; then break; fi
  [ "$attempt" -lt 5 ]
  bash add-to-index
done
gh api --method POST "repos/$GH_REPO/pages/builds" --silent ||
  echo "::warning::The index is on the branch gh-pages. Choose that branch under Settings, Pages."
"#;

/// Gives a script that attaches the files which match `pattern`. `new` has the flags for a release that is new.
fn attach(pattern: &str, new: &str) -> String {
    format!(
        r#"shopt -s nullglob
files=({pattern})
if [ "${{#files[@]}}" -eq 0 ]; then
  echo "There is no file to attach."
elif gh release view "$TAG" > /dev/null 2>&1; then
  gh release upload "$TAG" "${{files[@]}}" --clobber
else
  gh release create "$TAG" "${{files[@]}}" --verify-tag {new}
fi
"#
    )
}

/// Stops a run whose wheels in `folder` GitHub would refuse, before any of them is published anywhere.
pub fn check_sizes(plan: &Plan, folder: &str) -> Option<Step> {
    let settings = &plan.file.matrix.workflow;
    let runs = [
        attaches(plan).then_some(A_RELEASE),
        settings.nightly.as_ref().map(|_| "github.event_name == 'schedule'"),
    ];
    let runs = Vec::from_iter(runs.into_iter().flatten());
    let names = if settings.index.is_some() || settings.nightly.is_some() { "*" } else { "*+*" };
    let script = format!(
        "if find {folder} -type f -name '{names}' -size +{MAX_FILE_BYTES}c | grep .; then\n  \
         echo '::error::A file of a GitHub release must be under 2 GiB. Divide the wheel with wheel.families.'\n  \
         exit 1\nfi\n"
    );
    (!runs.is_empty()).then(|| Step::run("Check the sizes", script).when(&runs.join(" || ")))
}

fn with_token(step: Step) -> Step {
    step.env("GH_TOKEN", "github.token").env("GH_REPO", "github.repository")
}

impl Jobs<'_> {
    /// Each nightly's tag starts with this.
    fn nightly_prefix(&self) -> String {
        format!("{}-nightly-", self.settings.name)
    }

    /// A nightly's tag holds what its wheels' versions hold. Where that is only the date, a second commit of one day
    /// would give other bytes under the same names, so it waits for the next day's commit.
    pub fn night(&mut self) {
        if self.settings.nightly.is_none() {
            return;
        }
        let has_commit = |wheel: &WheelPlan| {
            let holds_it =
                |template: &Option<String>| template.as_ref().is_some_and(|it| it.contains("{commit}"));
            holds_it(&wheel.settings.version) || holds_it(&wheel.settings.local) && is_surely_local(wheel)
        };
        let commit = if self.plan.wheels.iter().all(has_commit) { "-${GITHUB_SHA:0:7}" } else { "" };
        let date = "$(TZ=UTC git log --max-count 1 --date format-local:%Y%m%d --format=%cd)";
        let script = format!("tag={}{date}{commit}\n{LOOK}", self.nightly_prefix());
        let mut job = self.job(NIGHT.to_owned(), Os::Linux, None, Vec::new());
        job.runs_on = HOSTED_LINUX.into();
        job.condition = Some(PUBLISHES_NIGHTLY.to_owned());
        job.outputs = mapping([("tag", "${{ steps.look.outputs.tag }}")]);
        job.steps.push(with_token(Step::run("Look for tonight's release", script).id("look")));
        self.add(job);
    }

    /// Completes the job that attaches a tag's wheels. Without an index, those are the ones that PyPI refuses.
    pub fn release(&mut self, job: Job) {
        let pattern = if self.settings.index.is_some() { "dist/*" } else { "dist/*+*" };
        let first = self.settings.index.map(|_| Step::run("Set up git", START_GIT));
        let attach = Step::run("Attach the wheels", attach(pattern, "--generate-notes"));
        self.upload_to_release(job, "github.ref_name", first.into_iter().collect(), vec![attach], None);
    }

    /// Completes the job that publishes a nightly, and takes the oldest ones away.
    pub fn nightly(&mut self, mut job: Job) {
        job.needs.push(NIGHT.to_owned());
        let expired = Step::run("Find the expired nightlies", FIND_EXPIRED)
            .env_text("PREFIX", self.nightly_prefix())
            .env_text("KEEP", self.settings.keep_nightlies);
        let new = r#"--prerelease --latest=false --notes "Built from $GITHUB_SHA.""#;
        self.upload_to_release(
            job,
            &format!("needs.{NIGHT}.outputs.tag"),
            vec![Step::run("Set up git", START_GIT), expired],
            vec![
                Step::run("Tag the night", TAG_NIGHT),
                Step::run("Attach the wheels", attach("dist/*", new)),
            ],
            Some(Step::run("Delete the expired nightlies", DELETE_EXPIRED)),
        );
    }

    /// The index checks the wheels before they are uploaded, and is pushed after that and before anything is deleted.
    /// So it never links to a file that is absent or that has other bytes. `tag` is an expression.
    fn upload_to_release(
        &mut self,
        mut job: Job,
        tag: &str,
        first: Vec<Step>,
        upload: Vec<Step>,
        last: Option<Step>,
    ) {
        let has_index = self.settings.index.is_some();
        job.permissions = mapping([("contents", "write")]);
        if has_index {
            job.permissions.insert("pages".into(), "write".into());
            job.needs.push("tool-linux".to_owned());
            job.steps.extend(steps::fetch_tool(Os::Linux).map(Step::at_the_top));
        }
        let scripts = first
            .into_iter()
            .chain(has_index.then(|| Step::run("Add the wheels to the index", ADD_TO_INDEX)))
            .chain(upload)
            .chain(has_index.then(|| Step::run("Push the index", PUSH_INDEX)))
            .chain(last);
        job.steps.extend(scripts.map(|step| with_token(step).env("TAG", tag).at_the_top()));
        self.add(job);
    }
}
