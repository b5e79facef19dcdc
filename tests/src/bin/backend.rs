//! The server behind the tests' Services. Port 8080 answers HTTP with the node's name and the
//! client's address; port 7 echoes TCP and UDP. `GET /close` makes it close its ports and run on.
//!
//! The lab compiles this file alone, so it uses only the standard library.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, thread};

fn main() -> io::Result<()> {
    let web = TcpListener::bind("[::]:8080")?;
    let streams = TcpListener::bind("[::]:7")?;
    let datagrams = UdpSocket::bind("[::]:7")?;
    thread::spawn(move || serve(&web, answer));
    thread::spawn(move || serve(&streams, |stream| io::copy(&mut &stream, &mut &stream).map(drop)));
    let mut buffer = [0; 2048];
    loop {
        let (length, client) = datagrams.recv_from(&mut buffer)?;
        datagrams.send_to(&buffer[..length], client).ok();
    }
}

fn serve(listener: &TcpListener, handle: fn(TcpStream) -> io::Result<()>) {
    for stream in listener.incoming().flatten() {
        thread::spawn(move || handle(stream));
    }
}

fn answer(mut stream: TcpStream) -> io::Result<()> {
    for line in BufReader::new(&stream).lines() {
        let line = line?;
        if line.starts_with("GET /close ") {
            return Err(Command::new("/bin/sleep").arg("3600").exec());
        }
        if line.is_empty() {
            break;
        }
    }
    let node = env::var("NODE").unwrap_or_default();
    let body = format!("{node} {}\n", stream.peer_addr()?.ip().to_canonical());
    stream.write_all(
        format!("HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
    )
}
