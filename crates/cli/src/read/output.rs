//! Writing messages to standard output, in constant memory.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter, IsTerminal, Write},
    path::PathBuf,
};

use base64::{prelude::BASE64_STANDARD, write::EncoderWriter};
use clap::ValueEnum;
use serde::{Serialize, Serializer, ser::SerializeMap};
use veilbus_client::{AttributeValue, Message, Window};
use veilbus_envelope::Result;
use veilbus_home::files;

use super::{folder, totals};
use crate::{
    listing::Style,
    report::{output_failed, say, stdout_file},
    terminal,
    values::show_size,
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// The payload and a newline
    Lines,
    /// The payload alone
    Raw,
    /// One object a line, with the payload in Base64
    Json,
}

enum Shape {
    Payloads(Format),
    Files(PathBuf, Format),
    Table,
    Array,
}

/// Where a read's messages are printed. Nothing reaches standard output for certain before [`Self::flush`].
pub struct Output {
    shape: Shape,
    /// The output is a file and not `Stdout`, which would write each line on its own.
    out: BufWriter<Counted>,
    is_terminal: bool,
    /// How many messages and windows have been written.
    written: u64,
    is_mid_message: bool,
}

impl Output {
    pub fn messages(format: Format, folder: Option<PathBuf>) -> Result<Self> {
        let Some(folder) = folder else { return Self::new(Shape::Payloads(format)) };
        files::create_public_folder(&folder)?;
        Self::new(Shape::Files(folder, format))
    }

    pub fn listing(style: Style) -> Result<Self> {
        if style.json {
            let mut output = Self::new(Shape::Array)?;
            output.put(b"[")?;
            return Ok(output);
        }
        let mut output = Self::new(Shape::Table)?;
        output.put(row(["SEQ", "TIME", "PUBLISHER", "SIZE", "SUBJECT", "NAME"]).as_bytes())?;
        Ok(output)
    }

    fn new(shape: Shape) -> Result<Self> {
        let file = stdout_file()?;
        let is_terminal = file.is_terminal();
        Ok(Self {
            shape,
            out: BufWriter::with_capacity(256 << 10, Counted { file, bytes: 0 }),
            is_terminal,
            written: 0,
            is_mid_message: false,
        })
    }

    /// Writes a message that needs neither a download nor escaping, as most do; `None` for any other.
    #[inline]
    pub fn write_plain(&mut self, message: &Message) -> Option<Result<()>> {
        let end: &[u8] = match self.shape {
            Shape::Payloads(Format::Lines) if !self.is_terminal => b"\n",
            Shape::Payloads(Format::Raw) if !self.is_terminal => b"",
            _ => return None,
        };
        let payload = message.inline()?;
        self.written += 1;
        Some(self.put(payload).and_then(|()| self.put(end)))
    }

    pub async fn write(&mut self, message: &Message) -> Result<()> {
        self.is_mid_message = true;
        let written = match &self.shape {
            &Shape::Payloads(format) => {
                let written = self.payload(message, format).await;
                // The newline follows even a broken download, so that the next message starts on a line of its own.
                written.and(if format == Format::Raw { Ok(()) } else { self.put(b"\n") })
            }
            Shape::Files(folder, format) => match folder::save(folder, message).await {
                Ok(path) if *format == Format::Json => {
                    let labels = Labels { path: Some(path.display().to_string()), ..Labels::of(message) };
                    self.put((terminal::json(&labels) + "\n").as_bytes())
                }
                saved => saved.map(|path| say(format_args!("wrote {}", path.display()))),
            },
            Shape::Table => self.put(message_row(message).as_bytes()),
            Shape::Array => {
                let separator = if self.written == 0 { "" } else { "," };
                self.put(format!("{separator}{}", terminal::json(&Labels::of(message))).as_bytes())
            }
        };
        self.written += 1;
        self.is_mid_message = false;
        written
    }

    pub fn write_window(&mut self, window: &Window) -> Result<()> {
        let text = match &self.shape {
            Shape::Payloads(Format::Json) => totals::json(window) + "\n",
            Shape::Payloads(_) => totals::line(window) + "\n",
            Shape::Files(folder, format) => {
                say(format_args!("wrote {}", folder::save_window(folder, window)?.display()));
                if *format == Format::Json { totals::json(window) + "\n" } else { String::new() }
            }
            Shape::Table => row([
                &window.seq.to_string(),
                &totals::show_time(window.end),
                "-",
                "-",
                "-",
                &totals::summary(window),
            ]),
            Shape::Array => format!("{}{}", if self.written == 0 { "" } else { "," }, totals::json(window)),
        };
        self.written += 1;
        self.put(text.as_bytes())
    }

    async fn payload(&mut self, message: &Message, format: Format) -> Result<()> {
        if format == Format::Json {
            let labels = terminal::json(&Labels::of(message));
            write!(self.out, r#"{},"payload_base64":""#, &labels[..labels.len() - 1])
                .map_err(output_failed)?;
            let mut base64 = EncoderWriter::new(&mut self.out, &BASE64_STANDARD);
            each_piece(message, |piece| base64.write_all(piece).map_err(output_failed)).await?;
            return base64.finish().and_then(|out| out.write_all(b"\"}")).map_err(output_failed);
        }
        if self.is_terminal {
            // In `lines` a newline is escaped too, or one message could pass for two.
            let kept: &[char] = if format == Format::Raw { &['\n', '\t'] } else { &['\t'] };
            return each_piece(message, |piece| self.put(terminal::escape_bytes(piece, kept).as_bytes()))
                .await;
        }
        each_piece(message, |piece| self.put(piece)).await
    }

    /// Whether payloads are written as they arrive, so that a broken one leaves a part behind.
    pub fn is_streamed(&self) -> bool {
        matches!(self.shape, Shape::Payloads(_))
    }

    pub fn is_mid_message(&self) -> bool {
        self.is_mid_message
    }

    /// How many bytes standard output has accepted.
    pub fn bytes_flushed(&self) -> u64 {
        self.out.get_ref().bytes
    }

    /// How many bytes standard output will have accepted after a flush.
    pub fn bytes_written(&self) -> u64 {
        self.bytes_flushed() + self.out.buffer().len() as u64
    }

    pub fn end_listing(&mut self) -> Result<()> {
        if let Shape::Array = self.shape {
            self.put(b"]\n")?;
        }
        self.flush()
    }

    pub fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(output_failed)
    }

    #[inline]
    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.out.write_all(bytes).map_err(output_failed)
    }
}

struct Counted {
    file: File,
    bytes: u64,
}

impl Write for Counted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|written| self.bytes += *written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Passes the payload to `take` as it arrives, with a progress bar if that takes long.
pub async fn each_piece(message: &Message, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    if let Some(whole) = message.inline() {
        return take(whole);
    }
    let bar = terminal::progress(message.file_name().unwrap_or("payload"), Some(message.size()));
    let mut download = message.download();
    while let Some(piece) = download.next().await? {
        take(&piece)?;
        bar.inc(piece.len() as u64);
    }
    Ok(())
}

fn message_row(message: &Message) -> String {
    let seq = message.seq().to_string();
    let time = humantime::format_rfc3339_seconds(message.time()).to_string();
    let size = show_size(message.size());
    let subject = message.subject().unwrap_or("-");
    let mut name = message.file_name().unwrap_or("-").to_owned();
    for (attribute, value) in message.attributes() {
        name += &format!("  {attribute}={value}");
    }
    row([&seq, &time, message.publisher(), &size, subject, &name])
}

fn row([seq, time, publisher, size, subject, name]: [&str; 6]) -> String {
    terminal::escape(&format!("{seq:>8}  {time:20}  {publisher:12}  {size:>10}  {subject:20}  {name}")) + "\n"
}

/// The JSON form of a message, without its payload.
#[derive(Serialize)]
struct Labels<'a> {
    topic: &'a str,
    seq: u64,
    time: String,
    publisher: &'a str,
    zone: &'a str,
    subject: Option<&'a str>,
    #[serde(serialize_with = "headers")]
    headers: &'a Message,
    #[serde(serialize_with = "attributes", skip_serializing_if = "has_no_attributes")]
    attributes: &'a Message,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    size: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    late: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
}

impl<'a> Labels<'a> {
    fn of(message: &'a Message) -> Self {
        Self {
            topic: message.topic(),
            seq: message.seq(),
            time: humantime::format_rfc3339_micros(message.time()).to_string(),
            publisher: message.publisher(),
            zone: message.zone(),
            subject: message.subject(),
            headers: message,
            attributes: message,
            name: message.file_name(),
            size: message.size(),
            late: message.is_late(),
            path: None,
        }
    }
}

/// A name that repeats has an array of its values, since a JSON parser keeps one member of each name.
fn headers<S: Serializer>(message: &&Message, serializer: S) -> Result<S::Ok, S::Error> {
    let mut values = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in message.headers() {
        values.entry(name).or_default().push(value);
    }
    let mut object = serializer.serialize_map(Some(values.len()))?;
    for (name, _) in message.headers() {
        match values.remove(name).as_deref() {
            Some([value]) => object.serialize_entry(name, value)?,
            Some(several) => object.serialize_entry(name, several)?,
            None => {}
        }
    }
    object.end()
}

fn has_no_attributes(message: &&Message) -> bool {
    message.attributes().len() == 0
}

fn attributes<S: Serializer>(message: &&Message, serializer: S) -> Result<S::Ok, S::Error> {
    let json = |value: &AttributeValue| match value {
        AttributeValue::Flag(flag) => serde_json::json!(flag),
        AttributeValue::Integer(number) => serde_json::json!(number),
        other => other.to_string().into(),
    };
    serializer.collect_map(message.attributes().map(|(name, value)| (name, json(value))))
}
