//! A cache on any server that answers GET and PUT. Whatever goes wrong there costs one warning, and about one
//! timeout: a server that fails or stays slow is left alone for the rest of the run.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, Once, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use hipwheel_support::usage;
use hipwheel_support::{http, interrupt, ui};
use reqwest::blocking::{Client, Response};
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{StatusCode, Url};

use super::entry::{self, FORMAT, Name};
use super::variable;
use crate::pool::Pool;

const ADDRESS: &str = "HIPWHEEL_REMOTE_CACHE";
const TOKEN: &str = "HIPWHEEL_REMOTE_CACHE_TOKEN";
const READ_ONLY: &str = "HIPWHEEL_REMOTE_CACHE_READ_ONLY";
const TIMEOUT: &str = "HIPWHEEL_REMOTE_CACHE_TIMEOUT";

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// A transfer gets one more second for each of these.
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;
/// An answer is late once it has taken this part of the timeout.
const PROMPT: f64 = 0.2;
pub(crate) const CONNECTIONS: usize = 8;

pub struct Remote {
    base: Url,
    authorization: Option<HeaderValue>,
    timeout: Duration,
    /// Made on first use, since loading the system's certificates takes longer than a warm build should wait.
    client: OnceLock<reqwest::Result<Client>>,
    connections: Pool,
    reading: Direction,
    writing: Direction,
    warning: Once,
}

struct Direction {
    open: AtomicBool,
    delay: Mutex<Delay>,
}

impl Direction {
    fn new(open: bool) -> Self {
        Self { open: AtomicBool::new(open), delay: Mutex::default() }
    }
}

/// The time lost to late answers since the last prompt one. Requests that overlap lose it only once.
#[derive(Default)]
struct Delay {
    total: Duration,
    counted_until: Option<Instant>,
}

impl Delay {
    fn add(&mut self, due: Instant, answered: Instant) -> Duration {
        self.total = match answered <= due {
            true => Duration::ZERO,
            false => self.total + answered.duration_since(self.counted_until.map_or(due, |it| it.max(due))),
        };
        self.counted_until = self.counted_until.max(Some(answered));
        self.total
    }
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
            reading: Direction::new(true),
            writing: Direction::new(!read_only),
            warning: Once::new(),
        }))
    }

    pub(crate) fn is_writing(&self) -> bool {
        self.writing.open.load(SeqCst) && !interrupt::requested()
    }

    /// Fetches a file of about `size` bytes, and gives it only if `unpack` accepts it.
    pub fn get<T>(
        &self,
        name: &Name,
        size: u64,
        unpack: impl FnOnce(&Name, &[u8]) -> Result<T>,
    ) -> Option<(T, Vec<u8>)> {
        let body = |response| {
            entry::read_limited(response, name.kind.limit())
                .map_err(|error| anyhow!("its answer broke off: {}", error.root_cause()))
        };
        let packed = self.read(name, size, body)??;
        // One damaged file says nothing of the others, and only an upload can mend it.
        let value = unpack(name, &packed).inspect_err(|error| {
            let remedy = if self.is_writing() { "and replacing it" } else { "(delete it there)" };
            self.warn(&format!("it sent a damaged v{FORMAT}-{name}: {error:#}; compiling here {remedy}"));
        });
        Some((value.ok()?, packed))
    }

    /// Asks with GET, which every server has, and hangs up before the body.
    pub fn lacks(&self, name: &Name) -> bool {
        self.read(name, 0, |_| Ok(())) == Some(None)
    }

    /// `None` where the server is out of use, and `Some(None)` where it has no such file.
    fn read<T>(&self, name: &Name, size: u64, body: impl FnOnce(Response) -> Result<T>) -> Option<Option<T>> {
        let _connection = self.connections.acquire(None)?;
        if !self.reading.open.load(SeqCst) {
            return None;
        }
        let answer = |response: Response| match response.status() {
            StatusCode::NOT_FOUND => Ok(None),
            _ => body(accepted(response)?).map(Some),
        };
        let give_up = |error: &anyhow::Error| {
            [&self.reading, &self.writing].iter().for_each(|direction| direction.open.store(false, SeqCst));
            self.warn(&format!("{error:#}; compiling here instead"));
        };
        self.exchange(name, size, None, answer).inspect_err(give_up).ok()
    }

    pub fn put(&self, name: &Name, packed: Vec<u8>) {
        if self.is_writing()
            && let Err(error) = self.exchange(name, packed.len() as u64, Some(packed), accepted)
        {
            self.writing.open.store(false, SeqCst);
            self.warn(&format!("{error:#}; uploading nothing more (set {READ_ONLY}=1 to only read)"));
        }
    }

    /// A PUT of `upload`, or else a GET, of about `size` bytes.
    fn exchange<T>(
        &self,
        name: &Name,
        size: u64,
        upload: Option<Vec<u8>>,
        answer: impl FnOnce(Response) -> Result<T>,
    ) -> Result<T> {
        let client = self.client.get_or_init(|| http::client().build());
        let client = client.as_ref().map_err(|error| anyhow!("{error}"))?;
        let (direction, mut request) = match upload {
            Some(packed) => (&self.writing, client.put(self.url(name)).body(packed)),
            None => (&self.reading, client.get(self.url(name))),
        };
        if let Some(value) = &self.authorization {
            request = request.header(AUTHORIZATION, value);
        }
        let allowance = Duration::from_secs(size.min(name.kind.limit()) / SLOWEST_BYTES_PER_SECOND);
        let due = Instant::now() + self.timeout.mul_f64(PROMPT) + allowance;
        let response =
            request.timeout(self.timeout + allowance).send().map_err(|error| match error.is_timeout() {
                true => anyhow!("it did not answer in time ({TIMEOUT} sets the seconds)"),
                false => anyhow!("{}", anyhow::Error::new(error.without_url()).root_cause()),
            })?;
        let value = answer(response)?;
        let delay = direction.delay.lock().unwrap().add(due, Instant::now());
        ensure!(delay <= self.timeout, "it answers too slowly ({TIMEOUT} sets the seconds)");
        Ok(value)
    }

    /// Names are flat, because WebDAV servers do not make folders on a PUT.
    fn url(&self, name: &Name) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/v{FORMAT}-{name}", self.base.path().trim_end_matches('/')));
        url
    }

    fn warn(&self, fault: &str) {
        self.warning.call_once(|| {
            let server = self.base.origin().ascii_serialization();
            ui::warn(format_args!("the remote cache at {server} failed: {fault}"));
        });
    }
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
    fn late_answers_add_up_once_until_a_prompt_one() {
        let (start, mut delay) = (Instant::now(), Delay::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        let totals = [(1, 4), (1, 4), (2, 5), (60, 62), (70, 69), (80, 81)]
            .map(|(due, answered)| delay.add(at(due), at(answered)).as_secs());
        assert_eq!(totals, [3, 3, 4, 6, 0, 1]);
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
