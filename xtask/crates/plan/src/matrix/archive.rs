//! The URL of a wheel or a source archive, as a pip toolchain's `files` lists it.

use std::fmt;
use std::str::FromStr;

use hipwheel_support::error::{Fault, Hint};
use reqwest::Url;

const ENDINGS: [&str; 3] = [".whl", ".tar.gz", ".zip"];

/// It has no `Debug`, and its `Display` leaves out the user, the password and the query.
#[derive(Clone)]
pub struct ArchiveUrl {
    /// As typed, less the pin.
    pub url: Url,
    /// One file name, safe on every system.
    pub name: String,
    /// In lower case.
    pub sha256: Option<String>,
}

impl FromStr for ArchiveUrl {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let mut url = parse_url(text)?;
        let pin = |fragment: &str| {
            let hex = fragment.to_lowercase().strip_prefix("sha256=")?.to_owned();
            hex::decode(&hex).is_ok_and(|bytes| bytes.len() == 32).then_some(hex)
        };
        let sha256 = url.fragment().map(|fragment| {
            pin(fragment).ok_or("what follows `#` in a file's URL must be `sha256=` and 64 hex digits")
        });
        let sha256 = sha256.transpose()?;
        url.set_fragment(None);
        let last = url.path().rsplit('/').next().unwrap_or_default();
        let name = percent_encoding::percent_decode_str(last).decode_utf8_lossy().into_owned();
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c));
        if !is_plain || !ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            return Err(format!("`{last}` is not the name of a wheel, a .tar.gz or a .zip").into());
        }
        Ok(Self { url, name, sha256 })
    }
}

impl ArchiveUrl {
    /// Names a file by any URL. Its hash says what it is, so it needs no name of its own.
    pub fn pinned(url: &str, sha256: &super::Sha256) -> Result<Self, Fault> {
        Ok(Self {
            url: parse_url(url)?,
            name: format!("archive-{sha256:.12}"),
            sha256: Some(sha256.to_string()),
        })
    }
}

impl fmt::Display for ArchiveUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut url = anonymous(&self.url);
        url.set_query(None);
        url.fmt(f)
    }
}

/// The error never repeats `text`, which may hold a password.
pub fn parse_url(text: &str) -> Result<Url, Fault> {
    let hint = "start it with https://, http:// or file://, and percent-encode a password";
    match Url::parse(text) {
        Ok(url) if ["https", "http", "file"].contains(&url.scheme()) => Ok(url),
        Ok(_) => Err(Fault::new("this is not a URL that can be downloaded").hint(hint)),
        Err(error) => Err(Fault::new(format!("this is not a URL: {error}")).hint(hint)),
    }
}

/// `url` without its user and password. Neither changes what it names.
pub fn anonymous(url: &Url) -> Url {
    let mut url = url.clone();
    // Both fail only where a URL can have neither.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url
}

#[cfg(test)]
mod tests {
    use super::ArchiveUrl;

    #[test]
    fn reads_the_name_and_the_pin_and_shows_no_credentials() {
        let text = format!("https://me:pw@host/a/x-1%2Bb-py3-none-any.whl?key=k#SHA256={}", "AB".repeat(32));
        let archive: ArchiveUrl = text.parse().unwrap();
        assert_eq!(archive.name, "x-1+b-py3-none-any.whl");
        assert_eq!(archive.sha256, Some("ab".repeat(32)));
        assert_eq!(archive.to_string(), "https://host/a/x-1%2Bb-py3-none-any.whl");
    }

    #[test]
    fn refuses_what_cannot_be_downloaded_or_named() {
        for (text, why) in [
            ("x.whl", "not a URL"),
            (r"C:\sdk\x.whl", "file://"),
            ("https://me:hunter/2@host/x.whl", "percent-encode"),
            ("https://me:hunter2@host", "not the name"),
            ("https://host/..%2Fx.whl", "not the name"),
            ("https://host/a%5Cx.whl", "not the name"),
            ("https://host/x.exe", "not the name"),
            ("https://host/x.whl#md5=00", "64 hex digits"),
            ("https://host/x.whl#sha256=00", "64 hex digits"),
        ] {
            let error = text.parse::<ArchiveUrl>().err().unwrap().explained();
            assert!(error.contains(why) && !error.contains("hunter"), "{text}: {error}");
        }
    }
}
