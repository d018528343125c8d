//! The files of the page. They are the same for every home, so they need no token.

use include_dir::{Dir, include_dir};

use crate::http::{self, Response};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/assets");

pub fn find(path: &str) -> Option<Response> {
    let name = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        "js" => "text/javascript; charset=utf-8",
        _ => return None,
    };
    Some(http::whole(kind, FILES.get_file(name)?.contents()))
}
