"""A model of GitHub Actions, just large enough to replay the generated workflow on this machine.

Scripts run for real, each job in a fresh folder. Actions are modelled after their documented behaviour, and
anything that the model does not know is an error.
"""

import dataclasses
import fnmatch
import os
import re
import shutil
import sys
from pathlib import Path

import yaml
from support import FIXTURES, executable, run

EXPRESSION = re.compile(r"\$\{\{(.*?)\}\}")
ESCAPES = {"%0D": "\r", "%0A": "\n", "%25": "%"}


def load(path):
    """YAML 1.1 reads the key `on` as true."""
    workflow = yaml.safe_load(Path(path).read_text())
    workflow["on"] = workflow.pop(True)
    return workflow


def commands(output):
    """The (name, properties, data) of every workflow command that a runner would find in `output`."""

    def unescape(text, escapes):
        return re.sub("|".join(escapes), lambda match: escapes[match[0]], text)

    found = []
    for line in re.split(r"[\r\n]", output):
        if match := re.match(r"\s*::([\w-]+) ?(.*?)::(.*)", line):
            pairs = (pair.split("=", 1) for pair in match[2].split(",") if pair)
            properties = {key: unescape(value, ESCAPES | {"%3A": ":", "%2C": ","}) for key, value in pairs}
            found.append((match[1], properties, unescape(match[3], ESCAPES)))
        elif match := re.search(r"##\[([\w-]+).*?\](.*)", line):
            found.append((match[1], {}, match[2]))
    return found


def evaluate(expression, context):
    """`context` is flat, as in {"github.ref": ...}. Only a step's output may be missing from it."""

    def translate(match):
        token = match[0]
        if token[0] == "'":
            return repr(token[1:-1].replace("''", "'"))
        if token[0].isalpha():
            return repr(context.get(token, "") if token.startswith("steps.") else context[token])
        return {"&&": " and ", "||": " or ", "!": " not "}[token]

    expression = EXPRESSION.sub(r"\1", expression)
    return eval(re.sub(r"(?:'[^']*')+|[a-z][\w.-]*(\(\))?|&&|\|\||!(?!=)", translate, expression).strip())


def filled(values, context):
    """The text of each value, with its expressions worked out."""

    def fill(match):
        value = evaluate(match[1], context)
        return str(value).lower() if isinstance(value, bool) else str(value)

    return {key: EXPRESSION.sub(fill, str(value)) for key, value in values.items()}


def pairs_in(file):
    return dict(line.split("=", 1) for line in file.read_text().splitlines())


@dataclasses.dataclass
class Job:
    """What one job left behind."""

    result: str = "success"
    log: str = ""
    summary: str = ""
    outputs: dict = dataclasses.field(default_factory=dict)


class Replay:
    """One run of the workflow. `caches` is kept between runs by whoever passes it to both.

    So is `github`, the folder with the releases' files and the site on Pages, whose address is `server`.
    """

    def __init__(
        self, repository, folder, ref, caches, *, event="push", github=None, server="", is_called=False
    ):
        self.repository, self.folder, self.caches = repository, folder, caches
        self.workflow = load(repository / ".github/workflows/wheels.yml")
        self.artifacts, self.jobs, self.published = {}, {}, {}
        self.releases = (github or folder) / "owner/project/releases/download"
        self.server = server.rstrip("/") or "https://github.example"
        _, kind, self.ref_name = ref.split("/", 2)
        inputs = self.workflow["on"]["workflow_call"]["inputs"]
        self.context = {
            "github.event_name": event,
            "github.ref_name": self.ref_name,
            "github.ref_type": "tag" if kind == "tags" else "branch",
            "github.run_id": folder.name,
            "github.run_attempt": "1",
            "github.repository": "owner/project",
            "github.token": "the-job's-token",
            # So the steps that clear a disposable machine's disk are passed over.
            "runner.environment": "self-hosted",
            "cancelled()": False,
            "always()": True,
            **{f"inputs.{name}": it["default"] if is_called else "" for name, it in inputs.items()},
        }

    def run(self, *, lose=(), until=None):
        """Runs the jobs in the file's order. The runners of those in `lose` die, as in "shard-hip/2"."""
        for name, job in self.workflow["jobs"].items():
            if name in self.jobs and self.jobs[name].result == "success":
                continue
            if not self.starts(job):
                self.jobs[name] = Job("skipped")
            elif "strategy" in job:
                for number in job["strategy"]["matrix"]["shard"]:
                    part = f"{name}/{number}"
                    if part not in self.jobs or self.jobs[part].result != "success":
                        self.jobs[part] = Job("failure") if part in lose else self.job(name, number)
                failed = any(self.jobs[part].result != "success" for part in self.jobs if f"{name}/" in part)
                # The harsher of the ways in which a lost runner may be reported to later jobs.
                self.jobs[name] = Job("failure" if failed else "success")
            else:
                self.jobs[name] = Job("failure") if name in lose else self.job(name)
            if name == until:
                break
        return self

    def rerun_failed_jobs(self):
        """The jobs that passed keep their results, and all artifacts stay."""
        self.context["github.run_attempt"] = str(int(self.context["github.run_attempt"]) + 1)
        return self.run()

    def attached(self):
        """The files of the tag's GitHub release."""
        return {file.name: file.read_bytes() for file in self.releases.glob(f"{self.ref_name}/*")}

    def needs(self, job):
        """What a job knows of those that it needs."""
        known = {}
        for name in job.get("needs", []):
            known[f"needs.{name}.result"] = self.jobs[name].result
            for key in self.workflow["jobs"][name].get("outputs", {}):
                known[f"needs.{name}.outputs.{key}"] = self.jobs[name].outputs.get(key, "")
        return known

    def ancestors(self, job):
        needs = job.get("needs", [])
        return {*needs, *(far for near in needs for far in self.ancestors(self.workflow["jobs"][near]))}

    def starts(self, job):
        condition = job.get("if", "")
        succeeded = all(self.jobs[name].result == "success" for name in self.ancestors(job))
        holds = not condition or evaluate(condition, self.context | self.needs(job))
        return holds and (succeeded or "cancelled()" in condition)

    def job(self, name, shard=None):
        machine = self.folder / f"{name}-{shard or 0}-{self.context['github.run_attempt']}"
        workspace, temporary = machine / "work", machine / "temp"
        workspace.mkdir(parents=True)
        temporary.mkdir()
        definition, done, path = self.workflow["jobs"][name], Job(), [machine / "bin"]
        context = (
            self.context | self.needs(definition) | {"runner.temp": str(temporary), "matrix.shard": shard}
        )
        exported = filled(self.workflow.get("env", {}), context)
        rights = [right for right, level in definition["permissions"].items() if level == "write"]
        executable(machine / "bin/gh", f'exec "{sys.executable}" "{FIXTURES}/gh.py" "$@"')
        self.releases.mkdir(parents=True, exist_ok=True)
        commit = run(["git", "rev-parse", "HEAD"], cwd=self.repository).stdout.strip()

        for number, step in enumerate(definition["steps"]):
            condition, has_failed = step.get("if", ""), done.result == "failure"
            if has_failed and not re.search(r"(always|failure|cancelled)\(\)", condition):
                continue
            if condition and not evaluate(condition, context | {"failure()": has_failed}):
                continue
            if "uses" in step:
                action = re.sub(r"\W", "_", step["uses"].split("@")[0].split("/", 1)[1])
                inputs = filled(step.get("with", {}), context)
                outputs = getattr(self, action)(inputs, workspace, name) or {}
                context |= {f"steps.{step['id']}.outputs.{key}": value for key, value in outputs.items()}
                continue
            files = {key: machine / f"{key}{number}" for key in ("ENV", "OUTPUT", "PATH", "STEP_SUMMARY")}
            for file in files.values():
                file.touch()
            env = {
                **{f"GITHUB_{key}": file for key, file in files.items()},
                "GITHUB_ACTIONS": "true",
                "GITHUB_WORKSPACE": workspace,
                "GITHUB_REF_NAME": self.ref_name,
                "GITHUB_SHA": commit,
                "GITHUB_SERVER_URL": self.server,
                "RUNNER_OS": "Linux",
                # These are for the model of gh, and to lead git to the repository.
                **{"RELEASES": self.releases, "REMOTE": self.repository, "RIGHTS": " ".join(rights)},
                "GIT_CONFIG_COUNT": "1",
                "GIT_CONFIG_KEY_0": f"url.{self.repository.as_uri()}.insteadOf",
                "GIT_CONFIG_VALUE_0": f"{self.server}/owner/project",
                "RUNNER_TEMP": temporary,
                "MACHINE": machine,
                # Only toolchains are shared, to save making one in each job.
                "HIPWHEEL_CACHE_DIR": machine / "cache",
                "PATH": os.pathsep.join([*map(str, path), os.environ["PATH"]]),
                **exported,
                **filled(step.get("env", {}), context),
            }
            folder = workspace / (self.workflow["defaults"]["run"] | step).get("working-directory", "")
            script = run(["bash", "-eo", "pipefail", "-c", step["run"]], cwd=folder, env=env, code=None)
            path[:0] = files["PATH"].read_text().splitlines()
            exported |= pairs_in(files["ENV"])
            context |= {
                f"steps.{step.get('id')}.outputs.{key}": it for key, it in pairs_in(files["OUTPUT"]).items()
            }
            done.log += script.stdout + script.stderr
            done.summary += files["STEP_SUMMARY"].read_text()
            if script.returncode and not step.get("continue-on-error"):
                done.result = "failure"
        done.outputs = filled(definition.get("outputs", {}), context)
        return done

    def checkout(self, inputs, workspace, job):
        run(["git", "clone", "--quiet", self.repository, workspace])

    def upload_artifact(self, inputs, workspace, job):
        name, path = inputs["name"], workspace / inputs["path"]
        root, found = (path.parent, [path]) if path.is_file() else (path, path.rglob("[!.]*"))
        files = {str(file.relative_to(root)): file.read_bytes() for file in found if file.is_file()}
        assert inputs.get("include-hidden-files") == "True" or "/." not in f"/{inputs['path']}"
        if not files and inputs["if-no-files-found"] == "ignore":
            return
        assert files, f"{job} has nothing to upload as {name}"
        assert name not in self.artifacts and not re.search(r'["<>:|*?\r\n\\/]', name)
        self.artifacts[name] = (job, files)

    def download_artifact(self, inputs, workspace, job):
        """Permissions are lost, and an artifact that comes alone gets no folder of its own."""
        names = [inputs["name"]] if "name" in inputs else fnmatch.filter(self.artifacts, inputs["pattern"])
        for name in names:
            maker, files = self.artifacts[name]
            assert maker in {job, *self.ancestors(self.workflow["jobs"][job])}, (
                f"{job} does not wait for {maker}"
            )
            folder = workspace / inputs["path"] / (name if len(names) > 1 else "")
            for file, content in files.items():
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                (folder / file).write_bytes(content)

    def cache_save(self, inputs, workspace, job):
        key = inputs["key"]
        assert key not in self.caches and len(key) <= 512 and "," not in key
        self.caches[key] = shutil.copy(workspace / inputs["path"], workspace.parent / "saved-cache")

    def cache_restore(self, inputs, workspace, job):
        for key in reversed(self.caches):
            if key.startswith(inputs["restore-keys"]):
                (workspace / inputs["path"]).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self.caches[key], workspace / inputs["path"])
                return {"cache-matched-key": key}
        return None

    def gh_action_pypi_publish(self, inputs, workspace, job):
        """Notes what would be uploaded."""
        self.published = {file.name: file.read_bytes() for file in (workspace / "dist").iterdir()}
        assert self.published, "the action fails when it has nothing to upload"
