//! Downloads archives into `HIPWHEEL_HOME/downloads/`. A file gets its name only once it has been checked,
//! and what has arrived of it outlives a dropped connection and a killed process.

use std::io::{self, BufReader, Read, Write};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use hipwheel_plan::matrix::archive::{ArchiveUrl, anonymous};
use hipwheel_support::error::Hint;
use hipwheel_support::files::{self, fingerprint};
use hipwheel_support::usage;
use hipwheel_support::{http, interrupt, places, ui};
use reqwest::StatusCode;
use reqwest::blocking::{Client, Response};
use reqwest::header::{CONTENT_RANGE, ETAG, HeaderName, IF_RANGE, LAST_MODIFIED, RANGE, RETRY_AFTER};

use super::pip_settings::PipSettings;
use super::{Options, login, store};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub fn folder() -> Result<PathBuf> {
    Ok(places::home()?.join("downloads"))
}

/// Gives the checked file on this machine.
pub fn fetch(archive: &ArchiveUrl, options: &Options) -> Result<PathBuf> {
    obtain(archive, None, options).with_context(|| format!("cannot get {archive}"))
}

/// Works like [`fetch`], with pip's proxy and certificates.
pub(crate) fn fetch_as_pip(
    archive: &ArchiveUrl,
    settings: &PipSettings,
    options: &Options,
) -> Result<PathBuf> {
    obtain(archive, Some(settings), options).with_context(|| format!("cannot get {archive}"))
}

fn obtain(archive: &ArchiveUrl, pip: Option<&PipSettings>, options: &Options) -> Result<PathBuf> {
    if archive.url.scheme() == "file" {
        let path = archive.url.to_file_path().ok().context("it is no path of this system")?;
        return verify(&path, archive).map(|()| path);
    }
    let key = fingerprint(&anonymous(&archive.url).as_str());
    let path = folder()?.join(&key).join(&archive.name);
    let find = || verify(&path, archive).ok().map(|()| path.clone());
    store::once(&key, &archive.name, find, || download(archive, &path, pip, options).map(|()| path.clone()))
}

fn download(archive: &ArchiveUrl, path: &Path, pip: Option<&PipSettings>, options: &Options) -> Result<()> {
    if path.exists() {
        ui::warn(format_args!("not using the cached {}, which is damaged", archive.name));
    }
    ensure!(!options.offline, anyhow!("it is not in the download cache").hint("run once without --offline"));

    let transfer = Transfer::new(archive, path.parent().context("a file needs a folder")?, pip)?;
    ui::status("Downloading", archive);
    transfer.complete()?;
    // A fault on the way is unlikely to strike twice; a wrong file on the server will.
    if let Err(fault) = verify(&transfer.partial, archive) {
        ui::warn(format_args!("downloading {} afresh: {fault:#}", archive.name));
        transfer.discard()?;
        transfer.complete()?;
        if let Err(fault) = verify(&transfer.partial, archive) {
            transfer.discard()?;
            bail!(
                anyhow!("{fault:#}")
                    .hint("the server sent a wrong file twice; check the URL and any #sha256= in it")
            );
        }
    }
    fs_err::rename(&transfer.partial, path)?;
    transfer.discard()
}

/// Checks the file against the pin or, without one, against the archive's own checksums.
fn verify(path: &Path, archive: &ArchiveUrl) -> Result<()> {
    if let Some(pin) = &archive.sha256 {
        let found = files::sha256_file(path)?;
        ensure!(found == *pin, "its sha256 is {found}, and the pin is {pin}");
        return Ok(());
    }
    let file = BufReader::with_capacity(1 << 20, fs_err::File::open(path)?);
    let read_through = || -> Result<()> {
        if archive.name.ends_with(".tar.gz") {
            io::copy(&mut flate2::bufread::MultiGzDecoder::new(file), &mut io::sink())?;
            return Ok(());
        }
        let mut zip = zip::ZipArchive::new(file)?;
        for index in 0..zip.len() {
            io::copy(&mut zip.by_index(index)?, &mut io::sink())?;
        }
        Ok(())
    };
    read_through().context("it is damaged, or no archive")
}

fn setting<T: FromStr>(name: &str, expected: &str) -> Result<Option<T>> {
    let typed = std::env::var(name).ok().filter(|text| !text.trim().is_empty());
    let parse = |text: String| text.trim().parse().map_err(|_| usage!("{name} is `{text}`, not {expected}"));
    typed.map(parse).transpose()
}

/// A fault that another attempt may get past.
struct TransientError {
    cause: anyhow::Error,
    /// This is what the server asked for.
    pause: Option<Duration>,
}

impl TransientError {
    fn without_pause(cause: impl Into<anyhow::Error>) -> Option<Self> {
        Some(Self { cause: cause.into(), pause: None })
    }
}

struct Transfer<'a> {
    archive: &'a ArchiveUrl,
    client: Client,
    login: Option<netrc::Authenticator>,
    retries: u32,
    partial: PathBuf,
    /// This file holds the ETag or date of the file that `partial` is the start of.
    validator: PathBuf,
}

impl<'a> Transfer<'a> {
    fn new(archive: &'a ArchiveUrl, folder: &Path, pip: Option<&PipSettings>) -> Result<Self> {
        let silence = setting("HIPWHEEL_DOWNLOAD_TIMEOUT", "a whole number of seconds above 0")?;
        let retries = setting("HIPWHEEL_DOWNLOAD_RETRIES", "a whole number")?.unwrap_or(5);
        // The limit holds for each `read`, so a body may take any time while it keeps coming.
        let mut client =
            http::client().timeout(Duration::from_secs(silence.map_or(30, NonZeroU32::get).into()));
        if let Some(pip) = pip {
            client = pip.configure(client, &archive.url)?;
        }
        let client = client.build()?;
        // A public file needs none.
        let login = login::from_netrc(&archive.url).unwrap_or_else(|fault| {
            ui::warn(format_args!("downloading without a password: {fault:#}"));
            None
        });
        fs_err::create_dir_all(folder)?;
        let (partial, validator) = (folder.join(".partial"), folder.join(".validator"));
        Ok(Self { archive, client, login, retries, partial, validator })
    }

    fn discard(&self) -> Result<()> {
        files::remove(&self.partial)?;
        files::remove(&self.validator)
    }

    fn received(&self) -> u64 {
        self.partial.metadata().map_or(0, |found| found.len())
    }

    /// Only attempts that get no further than an earlier one count towards the limit.
    fn complete(&self) -> Result<()> {
        let (mut furthest, mut failures) = (self.received(), 0);
        while let Some(TransientError { cause, pause }) = self.attempt()? {
            if self.received() > furthest {
                (furthest, failures) = (self.received(), 0);
            }
            ensure!(
                failures < self.retries,
                anyhow!("{cause:#}").hint(
                    "check the network and the proxy settings; the next run continues from what has arrived"
                )
            );
            let backed_off = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(failures));
            let pause = pause.unwrap_or_default().max(backed_off).min(LONGEST_PAUSE);
            ui::warn(format_args!("{}: {cause:#}; trying again in {pause:?}", self.archive.name));
            std::thread::sleep(pause);
            failures += 1;
        }
        Ok(())
    }

    /// Makes one request. It gives `None` if the server has nothing more to send.
    fn attempt(&self) -> Result<Option<TransientError>> {
        interrupt::check()?;
        let offset = self.received();
        let mut request = self.client.get(self.archive.url.clone());
        if let Some(entry) = &self.login {
            request = request.basic_auth(&entry.login, Some(&entry.password));
        }
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
            if let Some(validator) = std::fs::read(&self.validator).ok().filter(|it| !it.is_empty()) {
                request = request.header(IF_RANGE, validator);
            }
        }
        let response = match request.send() {
            Ok(response) => response,
            Err(error) if error.is_redirect() || error.is_builder() => {
                return Err(error.without_url().into());
            }
            Err(error) => {
                let error = anyhow!(error.without_url());
                let cause = error.root_cause().to_string();
                ensure!(
                    !cause.starts_with("invalid peer certificate"),
                    anyhow!("{cause}").hint(
                        "check the address and this machine's clock; if your network has a certificate \
                     authority of its own, set SSL_CERT_FILE to its certificate"
                    )
                );
                return Ok(TransientError::without_pause(error));
            }
        };
        let header = |name: HeaderName| response.headers().get(name).and_then(|value| value.to_str().ok());
        let answer = format!("the server answered {}", response.status());
        match response.status() {
            StatusCode::OK => {
                self.discard()?;
                let strong = header(ETAG).filter(|tag| !tag.starts_with("W/"));
                files::write(&self.validator, strong.or(header(LAST_MODIFIED)).unwrap_or_default())?;
                self.append(response.content_length(), response)
            }
            StatusCode::PARTIAL_CONTENT => match header(CONTENT_RANGE).and_then(start_and_total) {
                Some((start, total)) if start == offset => self.append(total, response),
                _ => {
                    self.discard()?;
                    Ok(TransientError::without_pause(anyhow!(
                        "the server sent another part than the one asked for"
                    )))
                }
            },
            StatusCode::RANGE_NOT_SATISFIABLE if offset > 0 => Ok(None),
            status if status.is_server_error() || [408, 429].contains(&status.as_u16()) => {
                let pause = header(RETRY_AFTER).and_then(|text| text.parse().ok()).map(Duration::from_secs);
                Ok(Some(TransientError { cause: anyhow!(answer), pause }))
            }
            status if [401, 403, 407].contains(&status.as_u16()) => {
                bail!(
                    anyhow!("{answer}")
                        .hint("check the user and password in the URL or in ~/.netrc, or the proxy's")
                )
            }
            _ => bail!(
                anyhow!("{answer}").hint("check the URL, and that this ROCm release was published there")
            ),
        }
    }

    fn append(&self, total: Option<u64>, mut body: Response) -> Result<Option<TransientError>> {
        let missing = total.unwrap_or_default().saturating_sub(self.received());
        if let Some(free) = files::free_space(&self.partial).filter(|free| *free < missing) {
            bail!(
                anyhow!(
                    "not enough disk space: {} is still to come, and {} is free",
                    ByteSize(missing),
                    ByteSize(free)
                )
                .hint("free some space, or set HIPWHEEL_HOME to a larger disk")
            );
        }
        let mut file = fs_err::OpenOptions::new().create(true).append(true).open(&self.partial)?;
        let mut progress = ui::Transfer::start(self.received(), total);
        let mut buffer = vec![0; 1 << 18];
        loop {
            interrupt::check()?;
            match body.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => {
                    file.write_all(&buffer[..count])?;
                    progress.advance(count as u64);
                }
                Err(error) => {
                    return Ok(TransientError::without_pause(anyhow!("{}", anyhow!(error).root_cause())));
                }
            }
        }
        file.sync_data()?;
        if total.is_some_and(|total| self.received() < total) {
            return Ok(TransientError::without_pause(anyhow!("the server sent only a part")));
        }
        Ok(None)
    }
}

/// Reads `bytes 100-199/1000`, where the total may be `*`.
fn start_and_total(range: &str) -> Option<(u64, Option<u64>)> {
    let (start, rest) = range.strip_prefix("bytes ")?.split_once('-')?;
    Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
}
