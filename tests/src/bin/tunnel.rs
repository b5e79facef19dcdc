//! Carries TCP connections from a guest, over one serial port, to a server outside it.
//!
//! `tunnel inside PORT ADDRESS` listens at the address in the guest. `tunnel outside SOCKET ADDRESS`
//! waits for qemu on a Unix socket, and connects to the address. The lab compiles this file alone,
//! so it uses only the standard library.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::Mutex;
use std::{env, thread};

/// A frame is a connection's number, a length and that much data. The first frame of a connection
/// opens it, and an empty one closes it.
struct Tunnel {
    line: File,
    sending: Mutex<()>,
    connections: Mutex<HashMap<u32, Option<TcpStream>>>,
}

fn main() -> io::Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [side, path, address] = &arguments[..] else {
        return Err(io::Error::other("usage: tunnel inside|outside PATH ADDRESS"));
    };
    if side == "outside" {
        let line = OwnedFd::from(UnixListener::bind(path)?.accept()?.0);
        return Tunnel::over(line.into()).receive(|| TcpStream::connect(address).ok());
    }
    let tunnel = Tunnel::over(File::options().read(true).write(true).open(path)?);
    thread::spawn(|| tunnel.receive(|| None));
    for (number, stream) in (0..).zip(TcpListener::bind(address)?.incoming()) {
        tunnel.carry(number, Some(stream?))?;
    }
    Ok(())
}

impl Tunnel {
    fn over(line: File) -> &'static Self {
        Box::leak(Box::new(Self { line, sending: Mutex::default(), connections: Mutex::default() }))
    }

    /// Sends on all that a connection receives. One that could not be made is closed at once.
    fn carry(&'static self, number: u32, stream: Option<TcpStream>) -> io::Result<()> {
        let reader = stream.as_ref().map(TcpStream::try_clone).transpose()?;
        self.connections.lock().expect("no panic").insert(number, stream);
        thread::spawn(move || {
            let mut buffer = [0; 16384];
            while let Some(Ok(length @ 1..)) = reader.as_ref().map(|mut it| it.read(&mut buffer)) {
                self.send(number, &buffer[..length])?;
            }
            self.connections.lock().expect("no panic").insert(number, None);
            self.send(number, &[])
        });
        Ok(())
    }

    fn send(&self, number: u32, data: &[u8]) -> io::Result<()> {
        let frame = [&number.to_be_bytes(), &(data.len() as u32).to_be_bytes(), data].concat();
        let _turn = self.sending.lock().expect("no panic");
        (&self.line).write_all(&frame)
    }

    fn receive(&'static self, connect: impl Fn() -> Option<TcpStream>) -> io::Result<()> {
        loop {
            let number = self.read_word()?;
            let mut data = vec![0; self.read_word()? as usize];
            (&self.line).read_exact(&mut data)?;
            if !self.connections.lock().expect("no panic").contains_key(&number) {
                self.carry(number, connect())?;
            }
            let connections = self.connections.lock().expect("no panic");
            if let Some(mut stream) = connections[&number].as_ref()
                && (data.is_empty() || stream.write_all(&data).is_err())
            {
                stream.shutdown(Shutdown::Both).ok();
            }
        }
    }

    fn read_word(&self) -> io::Result<u32> {
        let mut word = [0; 4];
        (&self.line).read_exact(&mut word)?;
        Ok(u32::from_be_bytes(word))
    }
}
