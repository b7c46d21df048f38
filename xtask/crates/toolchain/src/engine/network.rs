//! The caller's proxy, index and CA settings. Every step of a build gets the certificates, and only
//! those that may download Python packages get the rest.

use std::path::PathBuf;

use hipwheel_support::places::from_variable;

use super::{Environment, Job, Mount};

const PLAIN: [&str; 16] = [
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "all_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "ALL_PROXY",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_NO_INDEX",
    "PIP_TRUSTED_HOST",
    "PIP_PROXY",
    "PIP_RETRIES",
    "PIP_TIMEOUT",
    "PIP_DEFAULT_TIMEOUT",
];
/// These name a file or a folder, which has to be mounted.
const PATHS: [&str; 10] = [
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
    "PIP_CLIENT_CERT",
    "PIP_CONFIG_FILE",
    "PIP_CONSTRAINT",
    "PIP_FIND_LINKS",
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
];

const SYSTEM_STORE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// git, cargo, curl and OpenSSL each read their certificates from the file that one of these names.
const TRUST: [&str; 4] = ["GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "CURL_CA_BUNDLE", "SSL_CERT_FILE"];

pub struct Downloads {
    paths: Vec<(&'static str, PathBuf)>,
}

impl Downloads {
    pub fn of_caller() -> Self {
        let stores = |names: [&str; 2]| {
            names.into_iter().filter_map(from_variable).chain([SYSTEM_STORE.into()]).collect()
        };
        let usual = |name: &str| -> Vec<PathBuf> {
            let own = [
                dirs::config_dir().map(|it| it.join("pip/pip.conf")),
                dirs::home_dir().map(|it| it.join(".pip/pip.conf")),
            ];
            match name {
                "PIP_CONFIG_FILE" => own.into_iter().flatten().chain(["/etc/pip.conf".into()]).collect(),
                // The machine's own store holds its organisation's CA, which a toolchain's does not.
                "PIP_CERT" => stores(["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"]),
                _ if TRUST.contains(&name) => stores(["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"]),
                _ => Vec::new(),
            }
        };
        let locate = |name: &'static str| {
            let candidates = from_variable(name).map_or_else(|| usual(name), |named| vec![named]);
            Some((name, candidates.into_iter().find(|path| path.is_file() || path.is_dir())?))
        };
        Self { paths: PATHS.into_iter().filter_map(locate).collect() }
    }

    pub fn mounts(&self) -> Vec<Mount> {
        self.paths.iter().map(|(name, path)| Mount::read_only(path, &format!("downloads/{name}"))).collect()
    }

    /// Gives the file of the machine's certificates as `environment` sees it, unless its programs find them anyway.
    pub fn certificates(&self, environment: &Environment) -> Option<String> {
        self.trusted(environment, "CURL_CA_BUNDLE")
    }

    fn trusted(&self, environment: &Environment, wanted: &str) -> Option<String> {
        let ((_, path), mount) =
            self.paths.iter().zip(self.mounts()).find(|((name, _), _)| *name == wanted)?;
        match environment.is_host() {
            true => (path != std::path::Path::new(SYSTEM_STORE)).then(|| environment.path(path)),
            false => Some(mount.inside),
        }
    }

    /// Lets `job` trust what the machine trusts, in an environment that has [`Downloads::mounts`].
    pub fn trust(&self, environment: &Environment, mut job: Job) -> Job {
        for name in TRUST {
            if let Some(file) = self.trusted(environment, name) {
                job.variables.entry(name.to_owned()).or_insert(file);
            }
        }
        job
    }

    /// Lets `job` download, in an environment that has [`Downloads::mounts`].
    pub fn allow(&self, environment: &Environment, job: Job) -> Job {
        match environment.is_host() {
            // A netrc file holds the passwords of other servers too, so no container gets it.
            true => job.passing(PLAIN).passing(PATHS).passing(["NETRC"]),
            false => self.allow_contained(job),
        }
    }

    pub(crate) fn allow_contained(&self, job: Job) -> Job {
        let is_url = |name: &&str| std::env::var(name).is_ok_and(|value| value.contains("://"));
        let mut job = job.passing(PLAIN).passing(PATHS.into_iter().filter(is_url));
        for ((name, _), mount) in self.paths.iter().zip(self.mounts()) {
            job.variables.insert((*name).to_owned(), mount.inside);
        }
        job
    }
}
