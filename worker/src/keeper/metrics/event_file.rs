//! The scalars in one of TensorBoard's event files, read while the file grows.
//!
//! The file is a list of TFRecords: a length of 8 bytes, its checksum of 4, the data, and the data's checksum.
//! The data is a protobuf `Event`. Only the fields that scalars need are declared here.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use prost::Message;

const HEADER_BYTES: u64 = 12;
const CHECKSUM_BYTES: u64 = 4;
/// A larger record holds an image or a graph, and is skipped unread.
const RECORD_BYTES: u64 = 1 << 20;

/// One record of an event file.
#[derive(Message)]
struct Event {
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(message, tag = "5")]
    summary: Option<Summary>,
}

/// The values that one [`Event`] reports.
#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Value>,
}

/// One tagged value of a [`Summary`]. PyTorch writes a scalar as `simple_value`, and TensorFlow 2
/// and JAX as a tensor with no dimensions.
#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
    #[prost(message, tag = "8")]
    tensor: Option<Tensor>,
}

/// TensorFlow's `TensorProto`, as far as a scalar needs it.
#[derive(Message)]
struct Tensor {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(message, tag = "2")]
    shape: Option<Shape>,
    #[prost(bytes = "vec", tag = "4")]
    content: Vec<u8>,
    #[prost(float, repeated, tag = "5")]
    floats: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    doubles: Vec<f64>,
}

/// The shape of a [`Tensor`]. A scalar has no dimensions.
#[derive(Message)]
struct Shape {
    #[prost(bytes = "vec", repeated, tag = "2")]
    dimensions: Vec<Vec<u8>>,
}

/// TensorFlow's numbers for the types of a tensor.
const FLOAT: i32 = 1;
const DOUBLE: i32 = 2;

impl Value {
    fn scalar(&self) -> Option<f64> {
        let Some(tensor) = &self.tensor else {
            return self.simple_value.map(widen);
        };
        if tensor
            .shape
            .as_ref()
            .is_some_and(|shape| !shape.dimensions.is_empty())
        {
            return None;
        }
        let content = &tensor.content[..];
        match tensor.dtype {
            FLOAT => tensor
                .floats
                .first()
                .copied()
                .or(content.try_into().ok().map(f32::from_le_bytes))
                .map(widen),
            DOUBLE => tensor
                .doubles
                .first()
                .copied()
                .or(content.try_into().ok().map(f64::from_le_bytes)),
            _ => None,
        }
    }
}

/// Converts to `f64` by way of the shortest decimal form, so that 0.1 does not become
/// 0.10000000149.
fn widen(value: f32) -> f64 {
    value.to_string().parse().unwrap_or(value.into())
}

/// One point of a curve in an event file.
pub struct Scalar {
    pub tag: String,
    pub step: u64,
    pub value: f64,
}

/// Gives `take` the scalars of the whole records from `offset` on, and moves `offset` past those records.
pub fn read(path: &Path, offset: &mut u64, mut take: impl FnMut(Scalar)) -> io::Result<()> {
    let size = path.metadata()?.len();
    if *offset + HEADER_BYTES > size {
        return Ok(());
    }
    let mut file = BufReader::new(File::open(path)?);
    file.seek(SeekFrom::Start(*offset))?;
    while *offset + HEADER_BYTES <= size {
        let length = u64::from_le_bytes(read_checked(&mut file, 8)?.try_into().unwrap_or_default());
        let end = length.saturating_add(*offset + HEADER_BYTES + CHECKSUM_BYTES);
        if end > size {
            break;
        }
        if length > RECORD_BYTES {
            file.seek(SeekFrom::Start(end))?;
        } else {
            let event = Event::decode(&read_checked(&mut file, length as usize)?[..])?;
            for value in event.summary.into_iter().flat_map(|summary| summary.values) {
                if let Some(scalar) = value.scalar() {
                    take(Scalar {
                        tag: value.tag,
                        step: event.step.max(0) as u64,
                        value: scalar,
                    });
                }
            }
        }
        *offset = end;
    }
    Ok(())
}

/// Reads `length` bytes and the checksum that follows them.
fn read_checked(file: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let mut checksum = [0; CHECKSUM_BYTES as usize];
    file.read_exact(&mut bytes)?;
    file.read_exact(&mut checksum)?;
    // TFRecord stores a CRC-32C that is rotated and offset by this constant.
    let expected = crc32c::crc32c(&bytes)
        .rotate_right(15)
        .wrapping_add(0xa282_ead8);
    if u32::from_le_bytes(checksum) != expected {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "a record does not match its checksum",
        ));
    }
    Ok(bytes)
}
