//! The password of a private server, from the netrc file that pip reads too. So the matrix need not hold it.

use anyhow::{Result, anyhow};
use netrc::{Authenticator, Netrc};
use reqwest::Url;

/// Gives the entry of `url`'s host, unless `url` has a login of its own. A `default` entry goes to no server.
pub fn from_netrc(url: &Url) -> Result<Option<Authenticator>> {
    let is_anonymous = url.username().is_empty() && url.password().is_none();
    let Some((host, path)) = url.host_str().zip(Netrc::get_file()).filter(|_| is_anonymous) else {
        return Ok(None);
    };
    // The parser's own message quotes the word that it stopped at, which may be part of a password.
    let netrc: Netrc = hipwheel_support::text::decode(&fs_err::read(&path)?).parse().map_err(|_| {
        anyhow!("{} is not made of `machine HOST login USER password PASSWORD` entries", path.display())
    })?;
    Ok(netrc.hosts.into_iter().find_map(|(name, entry)| name.eq_ignore_ascii_case(host).then_some(entry)))
}
