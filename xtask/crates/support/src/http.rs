//! What every HTTP client here has in common.

use reqwest::blocking::{Client, ClientBuilder};
use reqwest::redirect::Policy;

/// A URL's query may hold a token, so a redirect sends no `Referer`, and its errors name no URL.
pub fn client() -> ClientBuilder {
    let redirects = Policy::custom(|attempt| {
        let was_secure = attempt.previous().iter().any(|url| url.scheme() == "https");
        if was_secure && attempt.url().scheme() != "https" {
            return attempt.error("the server redirects from https to http");
        }
        Policy::default().redirect(attempt)
    });
    Client::builder()
        .user_agent(concat!("hipwheel/", env!("CARGO_PKG_VERSION")))
        .referer(false)
        .redirect(redirects)
}
