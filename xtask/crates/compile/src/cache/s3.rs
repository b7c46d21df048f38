//! The addresses and the errors of an S3 bucket.

use std::fmt;
use std::io::Read;
use std::time::Duration;

use anyhow::{Result, bail};
use hipwheel_support::usage;
use reqwest::blocking::Response;
use reqwest::{StatusCode, Url};
use rusty_s3::{Credentials, S3Action, UrlStyle};

use super::remote::ADDRESS;

const KEY: &str = "AWS_ACCESS_KEY_ID";
const SECRET: &str = "AWS_SECRET_ACCESS_KEY";
/// A signed address is used at once. This leaves room for a clock that is off.
const VALID_FOR: Duration = Duration::from_secs(3600);

pub struct Bucket {
    bucket: rusty_s3::Bucket,
    /// It is empty, or ends in a slash.
    prefix: String,
    credentials: Option<Credentials>,
}

impl Bucket {
    /// `address` is `s3://BUCKET/PREFIX`. No message repeats a variable's value.
    pub fn at(address: &Url, variable: &impl Fn(&str) -> Option<String>) -> Result<Self> {
        let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let name = address.host_str().filter(|name| is_plain(name) && *name == address.authority());
        let name = name.ok_or_else(|| usage!("{ADDRESS} names no bucket; expected s3://BUCKET/PREFIX"))?;
        let region = variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"));
        let region = region.unwrap_or("us-east-1".into());
        if !is_plain(&region) {
            return Err(usage!("AWS_REGION is not the name of a region, such as eu-west-1"));
        }
        let chosen = variable("AWS_ENDPOINT_URL_S3").or_else(|| variable("AWS_ENDPOINT_URL"));
        // Amazon's certificates do not cover a bucket's name that has a dot.
        let style =
            if chosen.is_some() || name.contains('.') { UrlStyle::Path } else { UrlStyle::VirtualHost };
        let endpoint = chosen.unwrap_or(format!("https://s3.{region}.amazonaws.com"));
        let endpoint = Url::parse(&format!("{}/", endpoint.trim_end_matches('/'))).ok();
        let bucket = endpoint.and_then(|it| rusty_s3::Bucket::new(it, style, name.to_owned(), region).ok());
        let bucket = bucket
            .ok_or_else(|| usage!("AWS_ENDPOINT_URL is not a URL that starts with http:// or https://"))?;
        let credentials = match (variable(KEY), variable(SECRET), variable("AWS_SESSION_TOKEN")) {
            (Some(key), Some(secret), Some(token)) => Some(Credentials::new_with_token(key, secret, token)),
            (Some(key), Some(secret), None) => Some(Credentials::new(key, secret)),
            (None, None, _) => None,
            _ => return Err(usage!("{KEY} and {SECRET} must be set together")),
        };
        let path = percent_encoding::percent_decode_str(address.path()).decode_utf8_lossy();
        let prefix = path.split('/').filter(|it| !it.is_empty()).flat_map(|it| [it, "/"]).collect();
        Ok(Self { bucket, prefix, credentials })
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        self.credentials.is_none()
    }

    /// The address holds the signature and the session token, so it must reach no message.
    pub fn url(&self, file: &str, is_upload: bool) -> Url {
        let (credentials, key) = (self.credentials.as_ref(), format!("{}{file}", self.prefix));
        match is_upload {
            true => self.bucket.put_object(credentials, &key).sign(VALID_FOR),
            false => self.bucket.get_object(credentials, &key).sign(VALID_FOR),
        }
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}", self.bucket.name())
    }
}

/// Succeeds if an error only says that the file is not there. Whoever may not list the bucket is told `AccessDenied`
/// for that. The rest of the answer may repeat the session token, so only its code is shown.
pub(crate) fn check_absence(response: Response, is_upload: bool) -> Result<()> {
    let (status, mut body) = (response.status(), Vec::new());
    let _ = response.take(4096).read_to_end(&mut body);
    let body = String::from_utf8_lossy(&body);
    let code =
        body.split("<Code>").nth(1).and_then(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric()).next());
    match (status, code.unwrap_or_default()) {
        (StatusCode::NOT_FOUND | StatusCode::FORBIDDEN, "" | "NoSuchKey" | "AccessDenied") if !is_upload => {
            Ok(())
        }
        (_, code @ ("ExpiredToken" | "TokenRefreshRequired")) => bail!("the keys have expired ({code})"),
        (_, "NoSuchBucket") => bail!("there is no such bucket"),
        (StatusCode::FORBIDDEN, code) => bail!("it answered {status} {code} (check {KEY} and {SECRET})"),
        (StatusCode::MOVED_PERMANENTLY | StatusCode::BAD_REQUEST, code) => {
            bail!("it answered {status} {code} (check AWS_REGION)")
        }
        _ => bail!("it answered {status}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(address: &str, variables: &[(&str, &str)]) -> Result<String> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        Ok(Bucket::at(&address.parse()?, &variable)?.url("f", false).into())
    }

    #[test]
    fn an_address_follows_the_region_and_the_endpoint() {
        let (region, endpoint) = (("AWS_REGION", "eu-west-1"), ("AWS_ENDPOINT_URL", "http://127.0.0.1:9/s3"));
        for (address, variables, expected) in [
            ("s3://b", &[][..], "https://b.s3.us-east-1.amazonaws.com/f"),
            ("S3://b.c/a b/", &[region], "https://s3.eu-west-1.amazonaws.com/b.c/a%20b/f"),
            ("s3://b//x/y", &[endpoint], "http://127.0.0.1:9/s3/b/x/y/f"),
        ] {
            assert_eq!(url(address, variables).unwrap(), expected);
        }
    }

    #[test]
    fn a_session_token_is_sent_and_half_a_key_is_refused() {
        let keys = [(KEY, "id"), (SECRET, "hunter2"), ("AWS_SESSION_TOKEN", "to/ken")];
        let signed = url("s3://b", &keys).unwrap();
        assert!(signed.contains("X-Amz-Security-Token=to%2Fken") && !signed.contains("hunter2"), "{signed}");
        assert!(url("s3://b", &keys[1..]).unwrap_err().to_string().contains("must be set together"));
    }
}
