//! A cache on any server that answers GET and PUT. Whatever goes wrong there costs one warning and no more
//! than one timeout: after a fault, this run leaves the server alone.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Once, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Method, StatusCode, Url};

use super::entry::{self, FORMAT, Name};
use super::variable;
use crate::compile::pool::Pool;
use crate::support::{http, interrupt, ui};
use crate::usage;

const ADDRESS: &str = "HIPWHEEL_REMOTE_CACHE";
const TOKEN: &str = "HIPWHEEL_REMOTE_CACHE_TOKEN";
const READ_ONLY: &str = "HIPWHEEL_REMOTE_CACHE_READ_ONLY";
const TIMEOUT: &str = "HIPWHEEL_REMOTE_CACHE_TIMEOUT";

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// A transfer gets one more second for each of these.
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;
const CONNECTIONS: usize = 8;

pub struct Remote {
    base: Url,
    authorization: Option<HeaderValue>,
    timeout: Duration,
    /// Made on first use, since loading the system's certificates takes longer than a warm build should wait.
    client: OnceLock<reqwest::Result<Client>>,
    connections: Pool,
    reading: AtomicBool,
    writing: AtomicBool,
    warning: Once,
}

impl Remote {
    pub fn from_environment() -> Result<Option<Self>> {
        Self::configured(variable)
    }

    /// No message repeats the address or the token: either may be a secret.
    fn configured(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let Some(address) = variable(ADDRESS) else { return Ok(None) };
        let base = Url::parse(&address).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let base =
            base.ok_or_else(|| usage!("{ADDRESS} is not a URL that starts with http:// or https://"))?;
        let authorization = variable(TOKEN)
            .map(|token| {
                let mut value = HeaderValue::from_str(&format!("Bearer {token}"))
                    .map_err(|_| usage!("{TOKEN} holds a line break or another control character"))?;
                value.set_sensitive(true);
                anyhow::Ok(value)
            })
            .transpose()?;
        let read_only = match variable(READ_ONLY).map(|text| text.to_lowercase()).as_deref() {
            None | Some("0" | "false" | "no" | "off") => false,
            Some("1" | "true" | "yes" | "on") => true,
            Some(other) => return Err(usage!("{READ_ONLY} is `{other}`; expected 1, true, 0 or false")),
        };
        let timeout = match variable(TIMEOUT) {
            None => DEFAULT_TIMEOUT,
            Some(text) => (text.parse().ok().filter(|seconds| (0.001..=3600.0).contains(seconds)))
                .map(Duration::from_secs_f64)
                .ok_or_else(|| usage!("{TIMEOUT} is `{text}`; expected seconds, above 0 and up to 3600"))?,
        };
        Ok(Some(Self {
            base,
            authorization,
            timeout,
            client: OnceLock::new(),
            connections: Pool::new(CONNECTIONS),
            reading: AtomicBool::new(true),
            writing: AtomicBool::new(!read_only),
            warning: Once::new(),
        }))
    }

    pub fn is_writing(&self) -> bool {
        self.writing.load(SeqCst) && !interrupt::requested()
    }

    /// Fetches a file of about `size` bytes, and gives it only if `unpack` accepts it.
    pub fn get<T>(
        &self,
        name: &Name,
        size: u64,
        unpack: impl FnOnce(&Name, &[u8]) -> Result<T>,
    ) -> Option<(T, Vec<u8>)> {
        let _connection = self.connections.acquire(None)?;
        if !self.reading.load(SeqCst) {
            return None;
        }
        let attempt = || {
            let response = send(self.request(Method::GET, name, size)?)?;
            if response.status() == StatusCode::NOT_FOUND {
                return Ok(None);
            }
            let packed = entry::read_limited(accepted(response)?, name.kind.limit())
                .map_err(|error| anyhow!("its answer broke off: {}", error.root_cause()))?;
            let value = unpack(name, &packed).with_context(|| format!("it sent a damaged {name}"))?;
            Ok(Some((value, packed)))
        };
        attempt().unwrap_or_else(|error| {
            self.reading.store(false, SeqCst);
            self.give_up(&error, "compiling here instead");
            None
        })
    }

    pub fn put(&self, name: &Name, packed: Vec<u8>) {
        if self.is_writing() {
            let request = self.request(Method::PUT, name, packed.len() as u64);
            if let Err(error) = request.and_then(|request| accepted(send(request.body(packed))?)) {
                self.give_up(&error, &format!("uploading nothing more (set {READ_ONLY}=1 to only read)"));
            }
        }
    }

    fn request(&self, method: Method, name: &Name, size: u64) -> Result<RequestBuilder> {
        let client = self.client.get_or_init(|| http::client().build());
        let client = client.as_ref().map_err(|error| anyhow!("{error}"))?;
        let allowance = Duration::from_secs(size.min(name.kind.limit()) / SLOWEST_BYTES_PER_SECOND);
        let request = client.request(method, self.url(name)).timeout(self.timeout + allowance);
        Ok(match &self.authorization {
            Some(value) => request.header(AUTHORIZATION, value),
            None => request,
        })
    }

    /// Names are flat, because WebDAV servers do not make folders on a PUT.
    fn url(&self, name: &Name) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/v{FORMAT}-{name}", self.base.path().trim_end_matches('/')));
        url
    }

    fn give_up(&self, error: &anyhow::Error, consequence: &str) {
        self.writing.store(false, SeqCst);
        self.warning.call_once(|| {
            let server = self.base.origin().ascii_serialization();
            ui::warn(format_args!("the remote cache at {server} failed: {error:#}; {consequence}"));
        });
    }
}

fn send(request: RequestBuilder) -> Result<Response> {
    request.send().map_err(|error| match error.is_timeout() {
        true => anyhow!("it did not answer in time ({TIMEOUT} sets the seconds)"),
        false => anyhow!("{}", anyhow::Error::new(error.without_url()).root_cause()),
    })
}

fn accepted(response: Response) -> Result<Response> {
    match response.status() {
        status if status.is_success() => Ok(response),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            bail!("it answered {status} (check {TOKEN})")
        }
        status => bail!("it answered {status}"),
    }
}

#[cfg(test)]
mod tests {
    use super::super::entry::Kind;
    use super::*;

    fn remote(variables: &[(&str, &str)]) -> Result<Option<Remote>> {
        Remote::configured(|name| variables.iter().rfind(|it| it.0 == name).map(|it| it.1.to_owned()))
    }

    #[test]
    fn the_address_may_end_in_a_slash_or_hold_a_query() {
        let name = Name::of(Kind::Unit, "x");
        for (address, before, after) in [
            ("http://127.0.0.1", "http://127.0.0.1/", ""),
            ("HTTP://127.0.0.1/a/", "http://127.0.0.1/a/", ""),
            ("https://127.0.0.1/a?sig=1", "https://127.0.0.1/a/", "?sig=1"),
        ] {
            let url = remote(&[(ADDRESS, address)]).unwrap().unwrap().url(&name);
            assert_eq!(url.as_str(), format!("{before}v1-{name}{after}"));
        }
    }

    #[test]
    fn a_wrong_setting_is_named_and_no_secret_is_repeated() {
        for wrong in [
            (ADDRESS, "me:hunter2@127.0.0.1"),
            (TOKEN, "hunter2\nx"),
            (READ_ONLY, "maybe"),
            (TIMEOUT, "NaN"),
            (TIMEOUT, "-1"),
        ] {
            let message = remote(&[(ADDRESS, "http://127.0.0.1"), wrong]).err().unwrap().to_string();
            assert!(message.starts_with(wrong.0) && !message.contains("hunter2"), "{message}");
        }
    }
}
