//! A minimal client for HiveServer2, which speaks Thrift's binary protocol in SASL frames.

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TListIdentifier, TMessageIdentifier,
    TMessageType, TOutputProtocol, TStructIdentifier, TType,
};
use veilflow_connectors::address::Address;

const MAX_FRAME_BYTES: u32 = 1 << 30;
const MAX_DEPTH: usize = 16;

/// A Thrift value. Indexing a struct by a field id that it lacks gives [`Self::Missing`].
#[derive(Clone, Default)]
pub enum Value {
    #[default]
    Missing,
    Bool(bool),
    Int(i32),
    Long(i64),
    Double(f64),
    Bytes(Vec<u8>),
    Struct(Vec<(i16, Value)>),
    List(Vec<Value>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl std::ops::Index<i16> for Value {
    type Output = Self;

    fn index(&self, id: i16) -> &Self {
        let Self::Struct(fields) = self else { return &Self::Missing };
        fields.iter().find(|(field_id, _)| *field_id == id).map_or(&Self::Missing, |(_, value)| value)
    }
}

impl Value {
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) = self { bytes } else { &[] }
    }

    pub fn int(&self) -> i32 {
        if let Self::Int(number) = self { *number } else { 0 }
    }

    fn kind(&self) -> TType {
        match self {
            Self::Missing => TType::Void,
            Self::Bool(_) => TType::Bool,
            Self::Int(_) => TType::I32,
            Self::Long(_) => TType::I64,
            Self::Double(_) => TType::Double,
            Self::Bytes(_) => TType::String,
            Self::Struct(_) => TType::Struct,
            Self::List(_) => TType::List,
        }
    }

    fn write(&self, out: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        match self {
            Self::Missing => Ok(()),
            Self::Bool(flag) => out.write_bool(*flag),
            Self::Int(number) => out.write_i32(*number),
            Self::Long(number) => out.write_i64(*number),
            Self::Double(number) => out.write_double(*number),
            Self::Bytes(bytes) => out.write_bytes(bytes),
            Self::List(items) => {
                let item_kind = items.first().map_or(TType::String, Self::kind);
                out.write_list_begin(&TListIdentifier::new(item_kind, items.len() as i32))?;
                items.iter().try_for_each(|item| item.write(out))
            }
            Self::Struct(fields) => {
                out.write_struct_begin(&TStructIdentifier::new(""))?;
                for (id, value) in fields {
                    out.write_field_begin(&TFieldIdentifier::new::<_, String, _>(None, value.kind(), *id))?;
                    value.write(out)?;
                }
                out.write_field_stop()
            }
        }
    }

    fn read(input: &mut dyn TInputProtocol, kind: TType, depth: usize) -> thrift::Result<Self> {
        Ok(match kind {
            TType::Bool => Self::Bool(input.read_bool()?),
            TType::I08 => Self::Int(input.read_i8()?.into()),
            TType::I16 => Self::Int(input.read_i16()?.into()),
            TType::I32 => Self::Int(input.read_i32()?),
            TType::I64 => Self::Long(input.read_i64()?),
            TType::Double => Self::Double(input.read_double()?),
            TType::String => Self::Bytes(input.read_bytes()?),
            TType::List if depth < MAX_DEPTH => {
                let list = input.read_list_begin()?;
                let items = (0..list.size).map(|_| Self::read(input, list.element_type, depth + 1));
                Self::List(items.collect::<Result<_, _>>()?)
            }
            TType::Struct if depth < MAX_DEPTH => {
                let mut fields = Vec::new();
                while let field = input.read_field_begin()?
                    && field.field_type != TType::Stop
                {
                    fields.push((field.id.unwrap_or(0), Self::read(input, field.field_type, depth + 1)?));
                }
                Self::Struct(fields)
            }
            _ => input.skip(kind).map(|()| Self::Missing)?,
        })
    }
}

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub struct Client(Box<dyn Stream>);

impl Client {
    /// Connects and logs in with SASL PLAIN, which a server expects if it uses LDAP or has no authentication.
    pub fn connect(address: &Address, tls: Option<std::sync::Arc<rustls::ClientConfig>>) -> std::io::Result<Self> {
        const START: u8 = 1;
        const COMPLETE: u8 = 5;
        let mut attempts = (address.host.as_str(), address.port)
            .to_socket_addrs()?
            .map(|socket_address| TcpStream::connect_timeout(&socket_address, Duration::from_secs(10)));
        let first = attempts.next().unwrap_or_else(|| Err(std::io::ErrorKind::NotFound.into()));
        let socket = first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))?;
        socket.set_nodelay(true)?;
        let mut client = Self(match tls {
            Some(config) => {
                let name = address.host.clone().try_into().map_err(std::io::Error::other)?;
                let connection = rustls::ClientConnection::new(config, name).map_err(std::io::Error::other)?;
                Box::new(rustls::StreamOwned::new(connection, socket))
            }
            None => Box::new(socket),
        });
        let user = Some(address.user.as_str()).filter(|user| !user.is_empty()).unwrap_or("anonymous");
        let password = address.password.as_deref().unwrap_or("anonymous");
        client.send(&[START], b"PLAIN")?;
        client.send(&[COMPLETE], format!("\0{user}\0{password}").as_bytes())?;
        let mut status = [0];
        client.0.read_exact(&mut status)?;
        match client.receive()? {
            _ if status == [COMPLETE] => Ok(client),
            reason => Err(std::io::Error::other(String::from_utf8_lossy(&reason))),
        }
    }

    fn send(&mut self, status: &[u8], frame: &[u8]) -> std::io::Result<()> {
        self.0.write_all(&[status, &(frame.len() as u32).to_be_bytes(), frame].concat())
    }

    fn receive(&mut self) -> std::io::Result<Vec<u8>> {
        let mut length = [0; 4];
        let mut frame = Vec::new();
        self.0.read_exact(&mut length)?;
        let length = Some(u32::from_be_bytes(length))
            .filter(|length| *length <= MAX_FRAME_BYTES)
            .ok_or(std::io::ErrorKind::InvalidData)?;
        (&mut self.0).take(length.into()).read_to_end(&mut frame).map(|_| frame)
    }

    /// Calls a method. Every HiveServer2 method has one struct as its request and one as its response.
    pub fn call(&mut self, method: &str, request: Vec<(i16, Value)>) -> thrift::Result<Value> {
        let mut frame = Vec::new();
        let mut out = TBinaryOutputProtocol::new(&mut frame, true);
        out.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 0))?;
        Value::Struct(vec![(1, Value::Struct(request))]).write(&mut out)?;
        self.send(&[], &frame)?;
        let frame = self.receive()?;
        let mut input = TBinaryInputProtocol::new(&frame[..], true);
        input.read_message_begin()?;
        match Value::read(&mut input, TType::Struct, 0)? {
            Value::Struct(mut fields) if matches!(fields[..], [(0, _)]) => Ok(fields.remove(0).1),
            _ => Err(format!("the server does not support {method}").into()),
        }
    }
}
