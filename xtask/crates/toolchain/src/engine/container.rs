//! One container's life.
//!
//! Its first process only waits for its stdin, a pipe from hipwheel, to close. So the container ends and is
//! removed however hipwheel ends, `kill -9` included. Commands enter it with `exec`.

use std::io::{BufRead, BufReader, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use anyhow::{Result, bail};
use hipwheel_support::error::{Fault, Hint};
use hipwheel_support::files::{file_name, fingerprint};
use hipwheel_support::process::{self, Group};
use hipwheel_support::ui;

use super::{Access, Engine, EngineKind, Job, Mount, RootLayout, Runtime, gpu_devices};

const WAIT: &str = "trap exit TERM INT; echo ready; read -r _";

pub struct Container {
    runtime: Runtime,
    name: String,
    client: Group,
}

impl Container {
    /// Starts a container as the caller.
    pub fn start(runtime: &Runtime, image: &str, access: &Access) -> Result<Self> {
        // The host's network, so that its proxy and its name servers work even on loopback.
        let mut options = vec![format!("--user={}", runtime.caller()), network(access, "host")];
        // Remapped users could neither write to the mounts nor join the host's network.
        options.extend(runtime.remaps_users.then(|| "--userns=host".to_owned()));
        let devices = if access.gpu { gpu_devices() } else { Vec::new() };
        options.extend(device_options(
            runtime.kind,
            runtime.is_rootless,
            which::which("crun").is_ok(),
            &devices,
        )?);
        let container = Self::run(runtime, image, access, &options)?;
        if runtime.is_rootless {
            container.warn_if_closed(&devices)?;
        }
        Ok(container)
    }

    /// Starts a container as root, for [`Container::commit`]. Under `userns-remap` it stays remapped, or Docker could
    /// not commit its files, and so it cannot have the host's network.
    pub(crate) fn start_for_setup(runtime: &Runtime, image: &str, access: &Access) -> Result<Self> {
        let network = network(access, if runtime.remaps_users { "bridge" } else { "host" });
        Self::run(runtime, image, access, &["--user=0:0".to_owned(), network])
    }

    fn warn_if_closed(&self, devices: &[PathBuf]) -> Result<()> {
        let is_used = |device: &&PathBuf| !file_name(device).starts_with("card");
        let names: Vec<String> = devices.iter().filter(is_used).map(|it| it.display().to_string()).collect();
        let check = Job::new(["sh", "-c", r#"for it; do test -w "$it" || exit; done"#, "sh"]).args(&names);
        if !names.is_empty() && !process::capture(self.exec(&check))?.status.success() {
            let kind = self.runtime.kind;
            let why = format!("rootless {kind} drops this user's groups, so the test cannot open the GPU");
            let crun = if kind == EngineKind::Podman { "install crun, or " } else { "" };
            let hint = format!("{crun}run `sudo setfacl -m u:$USER:rw {}`", names.join(" "));
            ui::advise(&Fault::new(why).hint(hint));
        }
        Ok(())
    }

    fn run(runtime: &Runtime, image: &str, access: &Access, options: &[String]) -> Result<Self> {
        let name = format!("hipwheel-{}", fingerprint(&(std::process::id(), SystemTime::now())));
        let mut command =
            runtime.command(["run", "--interactive", "--rm", "--pull=never", "--label=hipwheel"]);
        command.args(["--name", &name, "--security-opt", "label=disable"]).args(options);
        command.args(stack_limit());
        if runtime.kind == EngineKind::Podman {
            command.arg("--http-proxy=false").args(limits());
        }
        for mount in &access.mounts {
            command.args(["--mount", &mount_option(mount)?]);
        }
        command.args(["--entrypoint", "/bin/sh", image, "-c", WAIT]);
        let (reader, writer) = std::io::pipe()?;
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
        let container = Self { runtime: runtime.clone(), name, client: Group::spawn(command)? };

        let mut lines = BufReader::new(reader).lines().map_while(Result::ok);
        let mut complaint = String::new();
        while let Some(line) = lines.next() {
            if line == "ready" {
                // Keeps the pipe open and drained, or the client would die on its next message.
                std::thread::spawn(move || lines.count());
                return Ok(container);
            }
            complaint.extend(["\n    ", &line]);
        }
        bail!("{} cannot start a container from {image}:{complaint}", runtime.kind)
    }

    /// Mounts the root's folders into an image that holds only its links, so that nothing is copied.
    pub(super) fn start_in_root(runtime: &Runtime, root: &Path, access: &Access) -> Result<Self> {
        let layout = RootLayout::read(root)?;
        let image = format!("localhost/hipwheel-root:{}", fingerprint(&layout.links));
        if runtime.image(&image)?.is_none() {
            let mut tar = tar::Builder::new(Vec::new());
            let header = |kind: tar::EntryType, mode: u32| {
                let mut header = tar::Header::new_gnu();
                header.set_entry_type(kind);
                header.set_mode(mode);
                header.set_size(0);
                header
            };
            tar.append_data(&mut header(tar::EntryType::Directory, 0o1777), "tmp", std::io::empty())?;
            for (name, target) in &layout.links {
                tar.append_link(&mut header(tar::EntryType::Symlink, 0o777), name, target)?;
            }
            runtime.import(&tar.into_inner()?, &image)?;
        }
        let mounts = layout.folders.into_iter().chain(access.mounts.clone()).collect();
        Self::start(runtime, &image, &Access { mounts, ..access.clone() })
    }

    pub fn exec(&self, job: &Job) -> Command {
        self.command(job)
    }

    /// Keeps the container's files as the image `tag`.
    pub fn commit(&self, tag: &str) -> Result<()> {
        process::capture(self.runtime.command(["commit", &self.name, tag]))?
            .success("keeping the image")
            .map(drop)
    }
}

fn network(access: &Access, online: &str) -> String {
    format!("--network={}", if access.offline { "none" } else { online })
}

/// A GPU's files belong to a group, such as `render`. A rootless engine cannot name the host's groups; only
/// Podman with crun can let the container keep them.
fn device_options(
    kind: EngineKind,
    is_rootless: bool,
    has_crun: bool,
    devices: &[PathBuf],
) -> Result<Vec<String>> {
    let mut options: Vec<String> = devices.iter().map(|it| format!("--device={}", it.display())).collect();
    match (kind, is_rootless) {
        (EngineKind::Podman, true) if has_crun && !devices.is_empty() => {
            options
                .extend(["--runtime=crun", "--annotation=run.oci.keep_original_groups=1"].map(str::to_owned));
        }
        #[cfg(unix)]
        (_, false) => {
            for device in devices {
                let group = std::os::unix::fs::MetadataExt::gid(&fs_err::metadata(device)?);
                options.push(format!("--group-add={group}"));
            }
        }
        _ => {}
    }
    Ok(options)
}

/// Podman asks for limits above the caller's own, which fails where root may not raise them.
fn limits() -> Vec<String> {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, getrlimit};
        let limit = |resource, most: u64| getrlimit(resource).maximum.map_or(most, |own| own.min(most));
        vec![
            format!("--ulimit=nofile={}", limit(Resource::Nofile, 1 << 20)),
            format!("--ulimit=nproc={}", limit(Resource::Nproc, 1 << 15)),
        ]
    }
    #[cfg(not(unix))]
    Vec::new()
}

/// The container gets this process's limit on the stack, which decides how long a command line may be.
fn stack_limit() -> Option<String> {
    #[cfg(unix)]
    {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Stack);
        let [soft, hard] =
            [limit.current, limit.maximum].map(|it| it.map_or("-1".to_owned(), |it| it.to_string()));
        Some(format!("--ulimit=stack={soft}:{hard}"))
    }
    #[cfg(not(unix))]
    None
}

/// The value is one line of CSV, which is what lets a path hold commas and colons.
fn mount_option(mount: &Mount) -> Result<String> {
    let mut fields = vec![
        "type=bind".to_owned(),
        format!("source={}", mount.host.display()),
        format!("target={}", mount.inside),
    ];
    if !mount.writable {
        fields.push("readonly".to_owned());
    }
    let mut line = csv::Writer::from_writer(Vec::new());
    line.write_record(&fields)?;
    Ok(String::from_utf8(line.into_inner()?)?.trim_end().to_owned())
}

impl Engine for Container {
    fn command(&self, job: &Job) -> Command {
        let mut command = self.runtime.command(["exec", "--workdir", job.folder.as_deref().unwrap_or("/")]);
        if job.interactive {
            // A terminal would merge the streams and put carriage returns into a pipe.
            let on_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
            command.arg("--interactive").args(on_terminal.then_some("--tty"));
        }
        let (variables, arguments) = job.wrapped();
        command.args(variables.keys().flat_map(|name| ["--env", name])).envs(&variables);
        command.arg(&self.name).args(arguments);
        command
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        drop(self.client.child.stdin.take());
        let _ = process::detach(&mut self.runtime.command(["rm", "--force", &self.name])).output();
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_rootless_engine_is_never_given_one_of_the_hosts_groups() {
        let device = tempfile::NamedTempFile::new().unwrap();
        let beside_device = |kind, is_rootless, has_crun| {
            let options = device_options(kind, is_rootless, has_crun, &[device.path().to_owned()]).unwrap();
            assert_eq!(options[0], format!("--device={}", device.path().display()));
            options[1..].join(" ")
        };
        let group = std::os::unix::fs::MetadataExt::gid(&device.path().metadata().unwrap());
        assert_eq!(beside_device(EngineKind::Docker, false, true), format!("--group-add={group}"));
        assert_eq!(beside_device(EngineKind::Docker, true, true), "");
        assert_eq!(beside_device(EngineKind::Podman, true, false), "");
        assert!(
            beside_device(EngineKind::Podman, true, true)
                .ends_with("crun --annotation=run.oci.keep_original_groups=1")
        );
        assert!(device_options(EngineKind::Podman, true, true, &[]).unwrap().is_empty());
    }
}
