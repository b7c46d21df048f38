//! Reads and writes the pages of an index, which are lists of links.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use hipwheel_support::error::Hint;
use html5gum::{Token, Tokenizer};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

pub(super) const FILE_NAME: &str = "index.html";
/// This `meta` element marks hipwheel's pages, and gives the format of their `data-` attributes.
const FORMAT_KEY: &str = "hipwheel:format";
const FORMAT: &str = "1";
/// Some servers read a plus as a space, so it is encoded too.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Debug, Clone, Default)]
pub(super) struct Link {
    pub attributes: BTreeMap<String, String>,
    pub text: String,
}

impl Link {
    pub fn new(href: String, text: String) -> Self {
        Self { attributes: BTreeMap::from([("href".to_owned(), href)]), text }
    }

    /// An attribute that is absent reads as empty.
    pub fn get(&self, name: &str) -> &str {
        self.attributes.get(name).map_or("", String::as_str)
    }

    /// Reads an attribute that has commas between its items.
    pub fn list(&self, name: &str) -> BTreeSet<&str> {
        self.get(name).split(',').filter(|item| !item.is_empty()).collect()
    }

    pub fn set(&mut self, name: &str, value: String) {
        if !value.is_empty() {
            self.attributes.insert(name.to_owned(), value);
        }
    }

    /// Gives the address without its fragment.
    pub fn url(&self) -> &str {
        self.get("href").split('#').next().unwrap_or_default()
    }

    /// Gives the name of the file or the folder that it leads to.
    pub fn name(&self) -> String {
        let path = self.url().split('?').next().unwrap_or_default().trim_end_matches('/');
        percent_decode_str(path.rsplit('/').next().unwrap_or_default()).decode_utf8_lossy().into_owned()
    }
}

#[derive(Default)]
pub(super) struct Page {
    pub links: Vec<Link>,
    /// These are the contents of its `meta` elements, by name.
    pub meta: BTreeMap<String, String>,
}

impl Page {
    /// Reads the page of `folder`, if it has one. It refuses a page from which links could be lost.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        let html = match fs_err::read(&path) {
            Ok(bytes) => hipwheel_support::text::decode(&bytes),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let (mut page, mut is_in_link, mut is_whole, mut has_base) = (Self::default(), false, false, false);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        for Ok(token) in Tokenizer::new(&html) {
            match token {
                Token::StartTag(tag) => {
                    let attributes = tag.attributes.iter().map(|(name, value)| (text(name), text(value)));
                    let element = Link { attributes: attributes.collect(), text: String::new() };
                    match &tag.name[..] {
                        b"a" if !element.get("href").is_empty() => {
                            page.links.push(element);
                            is_in_link = true;
                        }
                        b"meta" => {
                            drop(page.meta.insert(element.get("name").into(), element.get("content").into()))
                        }
                        name => has_base |= name == b"base",
                    }
                }
                Token::String(part) if is_in_link => {
                    page.links.last_mut().expect("a link is open").text.push_str(&text(&part));
                }
                Token::EndTag(tag) => {
                    is_in_link &= tag.name != b"a";
                    is_whole |= tag.name == b"html";
                }
                _ => {}
            }
        }
        let (path, format) = (path.display(), page.meta.get(FORMAT_KEY));
        ensure!(
            format.is_none_or(|it| it == FORMAT),
            anyhow!("{path} is in a later format than this hipwheel reads").hint("upgrade hipwheel")
        );
        ensure!(
            is_whole || format.is_none() && !page.links.is_empty(),
            anyhow!("{path} is cut short, or is no page of an index")
                .hint("restore it from where it is served")
        );
        ensure!(
            !has_base,
            anyhow!("{path} has a <base> element, which would mislead new links").hint("remove that element")
        );
        Ok(Some(page))
    }

    pub fn is_ours(&self) -> bool {
        self.meta.contains_key(FORMAT_KEY)
    }
}

/// Gives a page that installers read (PEP 503).
pub(super) fn listing<'a>(title: &str, links: impl IntoIterator<Item = &'a Link>) -> String {
    let mut body = format!("<h1>{}</h1>\n", escape(title));
    for link in links {
        // The address comes first, where people and simple readers look for it.
        let (href, others): (Vec<_>, Vec<_>) = link.attributes.iter().partition(|(name, _)| *name == "href");
        body.push_str("<a");
        for (name, value) in href.into_iter().chain(others) {
            body.extend([" ", &escape(name), "=\"", &escape(value), "\""]);
        }
        body.extend([">", &escape(link.text.trim()), "</a><br>\n"]);
    }
    document(title, "<meta name=\"pypi:repository-version\" content=\"1.0\">\n", &body)
}

/// `head` and `body` are markup.
pub(super) fn document(title: &str, head: &str, body: &str) -> String {
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"{FORMAT_KEY}\" content=\"{FORMAT}\">\n{head}<title>{}</title>\n</head>\n\
         <body>\n{body}</body>\n</html>\n",
        escape(title)
    )
}

/// Makes `text` safe between tags and between double quotes.
pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Gives a file's or a folder's name as a part of a URL.
pub(super) fn encode(name: &str) -> String {
    utf8_percent_encode(name, RESERVED).to_string()
}
