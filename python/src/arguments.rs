//! A message's payload and labels as Python gives them. An error names what the caller wrote, and leaves out its
//! value, which may be secret.

use std::fmt::Display;

use pyo3::{
    exceptions::PyTypeError,
    prelude::*,
    types::{PyByteArray, PyBytes, PyDict, PyMapping, PyMemoryView, PySequence, PyString},
};
use veilbus_client::Labels;

use crate::errors::invalid;

/// Bytes or text that cannot change, and so need no copy.
pub enum Payload<'py> {
    Bytes(Bound<'py, PyBytes>),
    Text(Bound<'py, PyString>),
}

impl<'py> Payload<'py> {
    pub fn of(value: Bound<'py, PyAny>) -> PyResult<Self> {
        let value = match value.cast_into::<PyBytes>() {
            Ok(bytes) => return Ok(Self::Bytes(bytes)),
            Err(other) => other.into_inner(),
        };
        let value = match value.cast_into::<PyString>() {
            Ok(text) => return Ok(Self::Text(text)),
            Err(other) => other.into_inner(),
        };
        match PyMemoryView::from(&value) {
            Ok(view) => Ok(Self::Bytes(view.call_method0("tobytes")?.cast_into()?)),
            Err(refusal) if refusal.is_instance_of::<PyTypeError>(value.py()) => {
                Err(wrong_type("the payload", "bytes or a str", &value))
            }
            Err(failure) => Err(failure),
        }
    }

    pub fn bytes(&self) -> PyResult<&[u8]> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.as_bytes()),
            Self::Text(text) => Ok(text.to_str()?.as_bytes()),
        }
    }
}

/// The labels that these keyword arguments give.
pub fn labels(given: Option<&Bound<PyDict>>) -> PyResult<Labels> {
    let mut labels = Labels::new();
    for (key, value) in given.into_iter().flatten() {
        labels = match text("a label's name", &key)? {
            "subject" | "name" if value.is_none() => labels,
            "subject" => labels.subject(text("subject", &value)?),
            "name" => labels.file_name(text("name", &value)?),
            "headers" => with_headers(labels, value)?,
            "attributes" => with_attributes(labels, &value)?,
            _ => {
                return Err(PyTypeError::new_err(format!(
                    "unexpected keyword argument {key:?}; the labels are subject, name, headers, attributes"
                )));
            }
        };
    }
    Ok(labels)
}

pub fn wrong_type(what: impl Display, wanted: &str, value: &Bound<PyAny>) -> PyErr {
    match value.get_type().name() {
        Ok(kind) => PyTypeError::new_err(format!("{what} must be {wanted}, not {kind}")),
        Err(failure) => failure,
    }
}

fn with_headers(mut labels: Labels, mut headers: Bound<PyAny>) -> PyResult<Labels> {
    if let Ok(mapping) = headers.cast::<PyMapping>() {
        headers = mapping.items()?.into_any();
    }
    let Some(pairs) = headers.try_iter().ok().filter(|_| !is_string(&headers)) else {
        return Err(wrong_type("headers", "a mapping or a list of pairs", &headers));
    };
    for pair in pairs {
        let pair = pair?;
        if !pair.is_instance_of::<PySequence>() || is_string(&pair) || pair.len()? != 2 {
            return Err(wrong_type("a header", "a (name, value) pair", &pair));
        }
        let name = pair.get_item(0)?;
        let value = pair.get_item(1)?;
        labels = labels
            .header(text("a header's name", &name)?, text(format_args!("the header {name:?}"), &value)?);
    }
    Ok(labels)
}

fn with_attributes(mut labels: Labels, attributes: &Bound<PyAny>) -> PyResult<Labels> {
    let options = attributes.py().import("veilbus._options")?;
    let pairs: Vec<(String, String)> = options.call_method1("native_attributes", (attributes,))?.extract()?;
    for (name, value) in pairs {
        labels = labels.attribute(name, value);
    }
    Ok(labels)
}

/// Whether `value` is one of those sequences whose parts are never what the caller meant.
fn is_string(value: &Bound<PyAny>) -> bool {
    value.is_instance_of::<PyString>()
        || value.is_instance_of::<PyBytes>()
        || value.is_instance_of::<PyByteArray>()
}

fn text<'a>(what: impl Display, value: &'a Bound<PyAny>) -> PyResult<&'a str> {
    let Ok(text) = value.cast::<PyString>() else { return Err(wrong_type(what, "a str", value)) };
    text.to_str().map_err(|_| invalid(format_args!("{what} has a surrogate, which UTF-8 cannot hold")))
}
