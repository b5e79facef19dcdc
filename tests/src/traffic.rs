//! Traffic as a client sees it: single pages, a stream of new connections, and held connections.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::api::runtime;
use crate::{Lab, NAMESPACE, eventually};

/// Just short of the second after which TCP sends a lost SYN again, which would hide the loss.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(950);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// The web backend's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// The node whose backend answered.
    pub node: String,
    /// The source address that the backend saw.
    pub client: IpAddr,
}

impl Page {
    fn parse(body: &str) -> Result<Self> {
        let (node, client) = body
            .trim()
            .split_once(' ')
            .with_context(|| format!("not the backend's page: {body}"))?;
        Ok(Self { node: node.to_owned(), client: client.parse()? })
    }
}

fn body(response: &str) -> Result<&str> {
    let (head, body) = response.split_once("\r\n\r\n").context("no HTTP response")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "{response}");
    Ok(body)
}

impl Lab {
    /// The body of a page, which must come with status 200.
    pub fn http_get(
        &self,
        host: &str,
        server: impl Into<SocketAddr>,
        path: &str,
    ) -> Result<String> {
        let server = server.into();
        let mut stream =
            self.on(host, || TcpStream::connect_timeout(&server, Duration::from_secs(2)))?;
        stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {server}\r\n\r\n").as_bytes())?;
        Ok(body(&io::read_to_string(stream)?)?.to_owned())
    }

    /// The web backend's page, from port 80 of an address.
    pub fn fetch(&self, host: &str, address: impl Into<IpAddr>) -> Result<Page> {
        Page::parse(&self.http_get(host, (address.into(), 80), "/")?)
    }

    /// Fetches the page at port 80 of an address every 5 ms, on a new connection each time.
    pub fn probe(&self, host: &str, address: impl Into<IpAddr>) -> Prober {
        self.probe_every(Duration::from_millis(5), host, (address.into(), 80))
    }

    /// [`Self::probe`] at another rate or port.
    pub fn probe_every(
        &self,
        period: Duration,
        host: &str,
        server: impl Into<SocketAddr>,
    ) -> Prober {
        let server = server.into();
        Prober(Background::start(self, host, move |wanted| {
            runtime().block_on(probe(server, period, wanted))
        }))
    }

    /// A flow to UDP port 7 of an address, which a Pod has answered.
    pub fn udp_flow(&self, host: &str, address: IpAddr) -> Result<UdpFlow> {
        let any = if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" };
        let socket = self.on(host, || UdpSocket::bind(any))?;
        socket.connect((address, 7))?;
        socket.set_read_timeout(Some(Duration::from_secs(2)))?;
        let flow = UdpFlow(socket);
        flow.echo(1).map(|()| flow)
    }

    /// Waits until every node has host rules for the addresses, and passes packets to all the others.
    #[track_caller]
    pub fn await_hand_over(&self, addresses: &[IpAddr]) {
        let nodes = self.nodes();
        for (node, address) in nodes.iter().flat_map(|it| addresses.iter().map(move |to| (it, to)))
        {
            let family = if address.is_ipv4() { "ip" } else { "ip6" };
            eventually(&format!("{node} hands over {address}"), || {
                let rules =
                    self.try_run(node, &format!("nft list table {family} lodestone")).result()?;
                let neighbors = rules.matches("numgen").count();
                ensure!(
                    rules.contains(&address.to_string()) && neighbors == nodes.len() - 1,
                    "{rules}"
                );
                Ok(())
            });
        }
    }

    /// Waits until a speaker reports whether hand-over works with the other nodes that have a BGPPeer.
    #[track_caller]
    pub fn await_bgp_hand_over(&self, node: &str, works: bool) {
        eventually(&format!("the bgpHandOver of {node} is {works}"), || {
            let state = self.get("ConfigurationState", NAMESPACE, &format!("speaker-{node}"))?;
            ensure!(state["status"]["bgpHandOver"] == works, "{state}");
            Ok(())
        });
    }

    /// Waits until every node has a deputy for the addresses.
    #[track_caller]
    pub fn await_deputies(&self, addresses: &[IpAddr]) {
        self.await_hand_over(addresses);
        let list = "nft list map ip lodestone deputies; nft list map ip6 lodestone deputies";
        for node in self.nodes() {
            eventually(&format!("{node} has a deputy for {addresses:?}"), || {
                let deputies = self.run(&node, list);
                ensure!(addresses.iter().all(|it| deputies.contains(&format!("{it} "))), deputies);
                Ok(())
            });
        }
    }

    /// Opens connections to port 7 of an address, and keeps a trickle of data on each.
    #[track_caller]
    pub fn hold_connections(
        &self,
        host: &str,
        address: impl Into<IpAddr>,
        count: usize,
    ) -> Connections {
        let server = SocketAddr::new(address.into(), 7);
        let open = || {
            let mut stream = TcpStream::connect_timeout(&server, ANSWER_TIMEOUT)?;
            stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
            stream.set_nodelay(true)?;
            stream.write_all(b".")?;
            stream.read_exact(&mut [0]).map(|()| stream)
        };
        let streams = self.on(host, || (0..count).map(|_| open()).collect::<io::Result<_>>());
        let streams = streams.expect("open the connections");
        Connections(Background::start(self, host, move |wanted| trickle(streams, wanted)))
    }
}

/// A client of the backend's UDP echo.
pub struct UdpFlow(UdpSocket);

impl UdpFlow {
    /// Sends so many bytes, once, and awaits them.
    pub fn echo(&self, length: usize) -> Result<()> {
        let mut bytes = vec![0; length];
        self.0.send(&bytes)?;
        ensure!(self.0.recv(&mut bytes)? == length, "the echo is cut short");
        Ok(())
    }

    /// The client's port.
    pub fn port(&self) -> u16 {
        self.0.local_addr().expect("a bound socket").port()
    }
}

/// A thread on a host that works for as long as its owner lives.
struct Background<T> {
    alive: Arc<()>,
    thread: JoinHandle<T>,
}

impl<T: Send + 'static> Background<T> {
    fn start(
        lab: &Lab,
        host: &str,
        work: impl FnOnce(&dyn Fn() -> bool) -> T + Send + 'static,
    ) -> Self {
        let alive = Arc::new(());
        let owner = Arc::downgrade(&alive);
        Self { alive, thread: lab.thread_on(host, move || work(&|| owner.strong_count() > 0)) }
    }

    fn finish(self) -> T {
        drop(self.alive);
        self.thread.join().expect("the client's thread")
    }
}

/// A client that keeps opening connections.
pub struct Prober(Background<Probe>);

impl Prober {
    /// Stops, and waits for the attempts that are under way.
    pub fn finish(self) -> Probe {
        self.0.finish()
    }
}

/// One connection of a [`Prober`].
#[derive(Clone, Debug)]
pub struct Attempt {
    /// When it began.
    pub started: Instant,
    /// When it had its answer or failed.
    pub ended: Instant,
    /// The node that answered, or why none did. A lost SYN is a failure.
    pub outcome: Result<String, String>,
}

/// What a [`Prober`] saw.
#[derive(Clone, Debug)]
pub struct Probe {
    /// Every attempt, in the order that they began.
    pub attempts: Vec<Attempt>,
}

impl Probe {
    /// How many attempts failed.
    pub fn lost(&self) -> usize {
        self.attempts.iter().filter(|attempt| attempt.outcome.is_err()).count()
    }

    /// The longest time with no answer.
    pub fn longest_outage(&self) -> Duration {
        let answers = self
            .attempts
            .iter()
            .filter(|attempt| attempt.outcome.is_ok())
            .map(|attempt| attempt.ended);
        let ends = [self.attempts.first(), self.attempts.last()]
            .into_iter()
            .flatten()
            .map(|attempt| attempt.started);
        let mut times: Vec<_> = answers.chain(ends).collect();
        times.sort();
        times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default()
    }

    /// How many separate runs of failures there were.
    pub fn outages(&self) -> usize {
        let runs = self.attempts.chunk_by(|a, b| a.outcome.is_ok() == b.outcome.is_ok());
        runs.filter(|run| run[0].outcome.is_err()).count()
    }

    /// The nodes that answered, in order, with repeats in a row left out.
    pub fn nodes(&self) -> Vec<&str> {
        let mut nodes: Vec<_> =
            self.attempts.iter().filter_map(|attempt| attempt.outcome.as_deref().ok()).collect();
        nodes.dedup();
        nodes
    }
}

async fn probe(server: SocketAddr, period: Duration, wanted: &dyn Fn() -> bool) -> Probe {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut running = JoinSet::new();
    while running.is_empty() || wanted() {
        ticks.tick().await;
        running.spawn(async move {
            let started = Instant::now();
            let outcome = attempt(server).await.map_err(|error| format!("{error:#}"));
            Attempt { started, ended: Instant::now(), outcome }
        });
    }
    let mut attempts = running.join_all().await;
    attempts.sort_by_key(|attempt| attempt.started);
    Probe { attempts }
}

async fn attempt(server: SocketAddr) -> Result<String> {
    let mut stream = timeout(CONNECT_TIMEOUT, tokio::net::TcpStream::connect(server))
        .await
        .context("connecting")??;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    let mut response = String::new();
    timeout(ANSWER_TIMEOUT, stream.read_to_string(&mut response)).await.context("reading")??;
    Ok(Page::parse(body(&response)?)?.node)
}

/// Connections that are held open.
pub struct Connections(Background<usize>);

impl Connections {
    /// Closes them, and returns how many had broken.
    pub fn finish(self) -> usize {
        self.0.finish()
    }
}

fn trickle(mut streams: Vec<TcpStream>, wanted: &dyn Fn() -> bool) -> usize {
    let (count, mut sent) = (streams.len(), 0);
    loop {
        let last = !wanted();
        streams.retain_mut(|stream| stream.write_all(b".").is_ok());
        sent += 1;
        if last {
            break;
        }
        thread::sleep(Duration::from_millis(50));
    }
    let echoed = thread::scope(|scope| {
        let readers: Vec<_> = streams
            .iter()
            .map(|mut stream| scope.spawn(move || stream.read_exact(&mut vec![0; sent])))
            .collect();
        readers.into_iter().filter_map(|reader| reader.join().expect("a reader").ok()).count()
    });
    count - echoed
}
