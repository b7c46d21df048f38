//! A cache in an S3 bucket, or on any server that answers GET and PUT. Whatever goes wrong there costs one warning,
//! and about one timeout: a server that fails or stays slow is left alone for the rest of the run.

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
use super::s3::{self, Bucket};
use super::variable;
use crate::pool::{Demand, Pool};

pub(super) const ADDRESS: &str = "HIPWHEEL_REMOTE_CACHE";
const TOKEN: &str = "HIPWHEEL_REMOTE_CACHE_TOKEN";
const READ_ONLY: &str = "HIPWHEEL_REMOTE_CACHE_READ_ONLY";
const TIMEOUT: &str = "HIPWHEEL_REMOTE_CACHE_TIMEOUT";

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// A transfer gets one more second for each of these.
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;
/// An answer is late once it has taken this part of the timeout.
const PROMPT: f64 = 0.2;
pub(crate) const CONNECTIONS: usize = 8;

enum Endpoint {
    Http { base: Url, authorization: Option<HeaderValue> },
    S3(Box<Bucket>),
}

pub struct Remote {
    server: Endpoint,
    timeout: Duration,
    /// It is made on first use, since loading the system's certificates takes longer than a warm build should wait.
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

impl Endpoint {
    fn at(address: &str, variable: &impl Fn(&str) -> Option<String>) -> Result<Self> {
        let base = Url::parse(address).ok().filter(|url| ["http", "https", "s3"].contains(&url.scheme()));
        let base =
            base.ok_or_else(|| usage!("{ADDRESS} is not a URL that starts with http://, https:// or s3://"))?;
        if base.scheme() == "s3" {
            return Ok(Self::S3(Box::new(Bucket::at(&base, variable)?)));
        }
        let authorization = variable(TOKEN).map(|token| {
            let mut value = HeaderValue::from_str(&format!("Bearer {token}"))
                .map_err(|_| usage!("{TOKEN} holds a line break or another control character"))?;
            value.set_sensitive(true);
            anyhow::Ok(value)
        });
        Ok(Self::Http { base, authorization: authorization.transpose()? })
    }

    /// Names are flat, because WebDAV servers do not make folders on a PUT.
    fn url(&self, name: &Name, is_upload: bool) -> Url {
        let file = format!("v{FORMAT}-{name}");
        match self {
            Self::S3(bucket) => bucket.url(&file, is_upload),
            Self::Http { base, .. } => {
                let mut url = base.clone();
                url.set_path(&format!("{}/{file}", base.path().trim_end_matches('/')));
                url
            }
        }
    }

    /// Gives `None` for a download of a file that is not there.
    fn accepted(&self, response: Response, is_upload: bool) -> Result<Option<Response>> {
        match (self, response.status()) {
            (_, status) if status.is_success() => Ok(Some(response)),
            (Self::S3(_), _) => s3::check_absence(response, is_upload).map(|()| None),
            (_, StatusCode::NOT_FOUND) if !is_upload => Ok(None),
            (_, status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
                bail!("it answered {status} (check {TOKEN})")
            }
            (_, status) => bail!("it answered {status}"),
        }
    }
}

impl Remote {
    pub fn from_environment() -> Result<Option<Self>> {
        Self::configured(variable)
    }

    /// No message repeats the address or the token: either may be a secret.
    fn configured(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let Some(address) = variable(ADDRESS) else { return Ok(None) };
        let server = Endpoint::at(&address, &variable)?;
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
        let is_anonymous = matches!(&server, Endpoint::S3(bucket) if bucket.is_anonymous());
        Ok(Some(Self {
            server,
            timeout,
            client: OnceLock::new(),
            connections: Pool::new(CONNECTIONS),
            reading: Direction::new(true),
            writing: Direction::new(!read_only && !is_anonymous),
            warning: Once::new(),
        }))
    }

    pub(crate) fn is_writing(&self) -> bool {
        self.writing.open.load(SeqCst) && !interrupt::is_by_user()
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

    /// Gives `None` where the server is out of use, and `Some(None)` where it has no such file.
    fn read<T>(&self, name: &Name, size: u64, body: impl FnOnce(Response) -> Result<T>) -> Option<Option<T>> {
        let _connection = self.connections.acquire(Demand::default())?;
        if !self.reading.open.load(SeqCst) {
            return None;
        }
        let give_up = |error: &anyhow::Error| {
            [&self.reading, &self.writing].iter().for_each(|direction| direction.open.store(false, SeqCst));
            self.warn(&format!("{error:#}; compiling here instead"));
        };
        self.exchange(name, size, None, body).inspect_err(give_up).ok()
    }

    pub fn put(&self, name: &Name, packed: Vec<u8>) {
        if self.is_writing()
            && let Err(error) = self.exchange(name, packed.len() as u64, Some(packed), |_| Ok(()))
        {
            self.writing.open.store(false, SeqCst);
            self.warn(&format!("{error:#}; uploading nothing more (set {READ_ONLY}=1 to only read)"));
        }
    }

    /// Makes a PUT of `upload`, or else a GET, of about `size` bytes.
    fn exchange<T>(
        &self,
        name: &Name,
        size: u64,
        upload: Option<Vec<u8>>,
        body: impl FnOnce(Response) -> Result<T>,
    ) -> Result<Option<T>> {
        let client = self.client.get_or_init(|| http::client().build());
        let client = client.as_ref().map_err(|error| anyhow!("{error}"))?;
        let is_upload = upload.is_some();
        let url = self.server.url(name, is_upload);
        let (direction, mut request) = match upload {
            Some(packed) => (&self.writing, client.put(url).body(packed)),
            None => (&self.reading, client.get(url)),
        };
        if let Endpoint::Http { authorization: Some(value), .. } = &self.server {
            request = request.header(AUTHORIZATION, value);
        }
        let allowance = Duration::from_secs(size.min(name.kind.limit()) / SLOWEST_BYTES_PER_SECOND);
        let due = Instant::now() + self.timeout.mul_f64(PROMPT) + allowance;
        let response =
            request.timeout(self.timeout + allowance).send().map_err(|error| match error.is_timeout() {
                true => anyhow!("it did not answer in time ({TIMEOUT} sets the seconds)"),
                false => anyhow!("{}", anyhow::Error::new(error.without_url()).root_cause()),
            })?;
        let value = self.server.accepted(response, is_upload)?.map(body).transpose()?;
        let delay = direction.delay.lock().unwrap().add(due, Instant::now());
        ensure!(delay <= self.timeout, "it answers too slowly ({TIMEOUT} sets the seconds)");
        Ok(value)
    }

    fn warn(&self, fault: &str) {
        self.warning.call_once(|| {
            let server = match &self.server {
                Endpoint::Http { base, .. } => base.origin().ascii_serialization(),
                Endpoint::S3(bucket) => bucket.to_string(),
            };
            ui::warn(format_args!("the remote cache at {server} failed: {fault}"));
        });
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
        let name = Name::hash(Kind::Unit, "x");
        for (address, before, after) in [
            ("http://127.0.0.1", "http://127.0.0.1/", ""),
            ("HTTP://127.0.0.1/a/", "http://127.0.0.1/a/", ""),
            ("https://127.0.0.1/a?sig=1", "https://127.0.0.1/a/", "?sig=1"),
        ] {
            let url = remote(&[(ADDRESS, address)]).unwrap().unwrap().server.url(&name, false);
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
            (ADDRESS, "s3://me:hunter2@bucket"),
            (ADDRESS, "s3:///prefix"),
            (TIMEOUT, "NaN"),
            (TIMEOUT, "-1"),
        ] {
            let message = remote(&[(ADDRESS, "http://127.0.0.1"), wrong]).err().unwrap().to_string();
            assert!(message.starts_with(wrong.0) && !message.contains("hunter2"), "{message}");
        }
    }
}
