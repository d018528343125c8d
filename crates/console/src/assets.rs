//! The files of the page. They are the same for every home, so they need no token.

use crate::http::{self, Response};

macro_rules! embed {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../assets/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "index.html",
    "icon.svg",
    "base.css",
    "layout.css",
    "topic.css",
    "drawings.css",
    "api.js",
    "app.js",
    "charts.js",
    "compose.js",
    "dom.js",
    "download.js",
    "follow.js",
    "format.js",
    "forms.js",
    "grants.js",
    "members.js",
    "messages.js",
    "notices.js",
    "requests.js",
    "topic.js",
    "windows.js",
    "zones.js"
];

pub fn find(path: &str) -> Option<Response> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(http::whole(kind, *text))
}
