//! The user's pip settings, from pip.conf and `PIP_*` variables. uv reads neither, so hipwheel hands them on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hipwheel_plan::matrix::Variables;
use hipwheel_plan::matrix::archive::parse_url;
use hipwheel_support::places::from_variable;
use reqwest::blocking::ClientBuilder;
use reqwest::{Certificate, Identity, Proxy, Url};

use super::login;

pub(crate) const PYPI: &str = "https://pypi.org/simple";
/// The machine's own store holds its organisation's authority, which a toolchain's does not.
const SYSTEM_CERTIFICATES: [&str; 2] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

/// Each value is kept under the name of pip's long option.
#[derive(Clone, Default)]
pub struct PipSettings(BTreeMap<String, String>);

impl PipSettings {
    /// The matrix's `variables` win over the caller's, and those over the files.
    pub fn read(variables: &Variables) -> Self {
        let texts = Vec::from_iter(files().iter().filter_map(|file| std::fs::read(file).ok()));
        let mut settings = Self::default();
        for section in ["global", "wheel", "install"] {
            texts
                .iter()
                .for_each(|text| settings.read_section(&hipwheel_support::text::decode(text), section));
        }
        let of_caller = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        for (name, value) in of_caller.chain(variables.clone()) {
            if let Some(name) = name.strip_prefix("PIP_").filter(|_| !value.is_empty()) {
                settings.0.insert(option_name(name), value);
            }
        }
        settings
    }

    fn read_section(&mut self, text: &str, wanted: &str) {
        let (mut is_inside, mut last) = (false, None::<(usize, String)>);
        for line in text.lines() {
            let (content, indent) = (line.trim(), line.len() - line.trim_start().len());
            if content.is_empty() || content.starts_with(['#', ';']) {
                continue;
            }
            if let Some((_, name)) = last.as_ref().filter(|(depth, _)| indent > *depth) {
                self.0.entry(name.clone()).or_default().extend(["\n", content]);
            } else if let Some(section) = content.strip_prefix('[') {
                (is_inside, last) = (section.split(']').next() == Some(wanted), None);
            } else if let Some((name, value)) = content.split_once(['=', ':']).filter(|_| is_inside) {
                self.0.insert(option_name(name), value.to_owned());
                last = Some((indent, option_name(name)));
            }
        }
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn list(&self, name: &str) -> Vec<&str> {
        match self.value(name) {
            Some(path) if Path::new(path).exists() => vec![path],
            value => value.unwrap_or_default().split_whitespace().collect(),
        }
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.value(name).is_some_and(|it| ["1", "y", "yes", "t", "true", "on"].contains(&&*it.to_lowercase()))
    }

    /// Gives the main index and then the extra ones, or none under `no-index`.
    pub fn indexes(&self) -> Vec<&str> {
        let all = [self.value("index-url").unwrap_or(PYPI)].into_iter().chain(self.list("extra-index-url"));
        all.filter(|_| !self.is_on("no-index")).collect()
    }

    pub fn proxy(&self) -> Option<String> {
        self.value("proxy").map(|it| if it.contains("://") { it.to_owned() } else { format!("http://{it}") })
    }

    /// Gives all certificates to trust, as PEM.
    pub fn certificates(&self) -> Vec<u8> {
        let named =
            ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"].into_iter().filter_map(from_variable);
        let own = self.value("cert").and_then(local_path);
        let places = own.into_iter().chain(named).chain(SYSTEM_CERTIFICATES.map(PathBuf::from));
        let files = places.flat_map(|place| walkdir::WalkDir::new(place).max_depth(1)).flatten();
        let mut texts = Vec::from_iter(files.filter_map(|file| std::fs::read(file.path()).ok()));
        texts.dedup();
        texts.join(&b'\n')
    }

    /// Sets up one of hipwheel's own clients to reach `url` as pip would.
    pub fn configure(&self, mut client: ClientBuilder, url: &Url) -> Result<ClientBuilder> {
        if self.value("cert").is_some() || from_variable("REQUESTS_CA_BUNDLE").is_some() {
            let trusted =
                Certificate::from_pem_bundle(&self.certificates()).context("cannot read pip's `cert`")?;
            client = trusted.into_iter().fold(client, ClientBuilder::add_root_certificate);
        }
        if let Some(file) = self.value("client-cert").and_then(local_path) {
            client = client.identity(Identity::from_pem(&fs_err::read(file)?)?);
        }
        if let Some(proxy) = self.proxy() {
            client = client.proxy(Proxy::all(proxy).ok().context("pip's `proxy` is not a URL")?);
        }
        let host = url.host_str().unwrap_or_default();
        let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        let is_trusted = self.list("trusted-host").iter().any(|it| [host, &with_port].contains(it));
        Ok(client.danger_accept_invalid_certs(is_trusted))
    }
}

fn option_name(typed: &str) -> String {
    let name = typed.trim().to_lowercase().replace('_', "-");
    name.trim_start_matches("--").replace("default-timeout", "timeout")
}

/// Lists pip's configuration files, the weakest first.
fn files() -> Vec<PathBuf> {
    let named = std::env::var_os("PIP_CONFIG_FILE").map(PathBuf::from);
    if named.as_ref().is_some_and(|it| it == Path::new(if cfg!(windows) { "nul" } else { "/dev/null" })) {
        return Vec::new();
    }
    let (name, legacy) = if cfg!(windows) { ("pip.ini", "pip") } else { ("pip.conf", ".pip") };
    let mut folders = match from_variable("ALLUSERSPROFILE") {
        Some(all_users) => vec![all_users.join("pip")],
        None => vec!["/etc/xdg/pip".into(), "/etc".into()],
    };
    if !named.as_ref().is_some_and(|it| it.exists()) {
        folders.extend(dirs::home_dir().map(|home| home.join(legacy)));
        folders.extend(dirs::config_dir().map(|config| config.join("pip")));
    }
    folders.into_iter().map(|folder| folder.join(name)).chain(named).collect()
}

/// Gives the file or folder that a path or a `file:` URL names, if this machine has it.
pub(crate) fn local_path(place: &str) -> Option<PathBuf> {
    let path = match (parse_url(place), place.strip_prefix("~/")) {
        (Ok(url), _) => url.to_file_path().ok().filter(|_| url.scheme() == "file")?,
        (_, Some(rest)) => dirs::home_dir()?.join(rest),
        _ => std::path::absolute(place).ok()?,
    };
    path.exists().then_some(path)
}

/// Puts the netrc file's login for this one server into its URL, since no container gets that file.
pub(crate) fn with_login(place: &str) -> String {
    let Ok(mut url) = parse_url(place) else { return place.to_owned() };
    if let Ok(Some(entry)) = login::from_netrc(&url) {
        // Both fail only where a URL can have neither.
        let _ = url.set_username(&entry.login.replace('%', "%25"));
        let _ = url.set_password(Some(&entry.password.replace('%', "%25")));
    }
    url.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_pip_reads_it() {
        let text = "[global]\r\n; old\r\nIndex_URL: https://a/x?y=1\r\nextra-index-url =\r\n  https://b\r\n\r\n  \
                    https://c\r\ndefault-timeout=9\r\n[freeze]\r\n  no-index = yes\r\n";
        let mut settings = PipSettings::default();
        settings.read_section(text, "global");
        assert_eq!(settings.indexes(), ["https://a/x?y=1", "https://b", "https://c"]);
        assert_eq!(settings.value("timeout"), Some("9"));
        settings.read_section(text, "freeze");
        assert!(settings.indexes().is_empty());
    }
}
