//! A TCP proxy that injects network faults.
//!
//! 1. A fault holds bytes back and never discards them, as lost packets do under TCP: after a heal the stream is whole.
//! 2. The end of a stream waits behind its bytes, and both sockets stay open until both directions have ended.
//! 3. Bytes are written under the lock that a change of fault takes, so a fault is in force when its method returns.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot, watch};

use crate::cluster::SUPERUSER;
use crate::{Postgres, server};

/// How many reads one direction holds before it pushes back on the sender.
const BACKLOG: usize = 1024;

/// A loopback proxy that can fail like a network. It has its own thread, so a busy test runtime does not slow it.
///
/// Each fault applies to all connections, present and future, and replaces the fault before it. The proxy's kernel
/// still acknowledges packets, so TCP keepalive and `tcp_user_timeout` do not notice a cut. Dropping the proxy closes
/// its connections.
///
/// ```no_run
/// # async fn example() -> std::io::Result<()> {
/// use ownership_testkit::{Postgres, Proxy};
///
/// let postgres = Postgres::start().await?;
/// let proxy = Proxy::start(&postgres).await?;
/// let url = proxy.url(); // for the service under test
/// proxy.cut();
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

#[derive(Debug, Default)]
struct Shared {
    network: watch::Sender<Network>,
    last_request: Mutex<Option<Instant>>,
}

#[derive(Debug, Default)]
struct Network {
    fault: Fault,
    /// A connection lives only while this is what it was when the connection was accepted.
    resets: u64,
}

#[derive(Debug, Clone, Copy, Default)]
enum Fault {
    #[default]
    None,
    Cut,
    DropReplies,
    Delay(Duration),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Reply,
}

impl Proxy {
    /// Starts a proxy in front of a server.
    ///
    /// # Errors
    ///
    /// The system has no port or thread to spare.
    pub async fn start(postgres: &Postgres) -> io::Result<Self> {
        Self::to((Ipv4Addr::LOCALHOST, postgres.port()).into()).await
    }

    /// Starts a proxy in front of any address, such as a pooler's.
    ///
    /// # Errors
    ///
    /// The system has no port or thread to spare.
    pub async fn to(target: SocketAddr) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let (stop, stopped) = oneshot::channel();
        let (report, listening) = oneshot::channel();
        let thread = thread::Builder::new().name("fault-proxy".into()).spawn({
            let shared = shared.clone();
            move || match listen() {
                Err(error) => drop(report.send(Err(error))),
                Ok((runtime, listener)) => runtime.block_on(async {
                    let _ = report.send(listener.local_addr());
                    tokio::spawn(accept(listener, target, shared));
                    let _ = stopped.await;
                }),
            }
        })?;
        let port = listening.await.map_err(io::Error::other)??.port();
        Ok(Self { port, shared, thread: Some((stop, thread)) })
    }

    /// [`Postgres::url`], through the proxy.
    pub fn url(&self) -> String {
        self.url_as(SUPERUSER, "postgres")
    }

    /// [`Postgres::url_as`], through the proxy.
    pub fn url_as(&self, user: &str, database: &str) -> String {
        server::url(self.port, user, database)
    }

    /// The port on `127.0.0.1`.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Goes silent: no byte passes either way, and neither side learns that the other has closed. New connections are
    /// accepted and get nothing.
    pub fn cut(&self) {
        self.set(Fault::Cut);
    }

    /// Goes silent towards the client only. Its requests, and its closing, still reach the server.
    pub fn drop_replies(&self) {
        self.set(Fault::DropReplies);
    }

    /// Makes every round trip longer by `delay`: requests arrive at once and replies are late.
    pub fn delay(&self, delay: Duration) {
        self.set(Fault::Delay(delay));
    }

    /// Ends the fault. What it held back is delivered, as TCP would retransmit it.
    pub fn heal(&self) {
        self.set(Fault::None);
    }

    /// Closes both ends of every open connection, discarding what was held back. The fault stays as it is.
    pub fn reset(&self) {
        self.shared.network.send_modify(|network| network.resets += 1);
    }

    /// When bytes from any client were last passed to the server. The server cannot have seen them any earlier.
    pub fn last_request_forwarded(&self) -> Option<Instant> {
        *self.shared.last_request()
    }

    fn set(&self, fault: Fault) {
        self.shared.network.send_modify(|network| network.fault = fault);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn last_request(&self) -> MutexGuard<'_, Option<Instant>> {
        self.last_request.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Fault {
    /// How long bytes take in this direction; for ever if they do not pass.
    fn latency(self, direction: Direction) -> Duration {
        match (self, direction) {
            (Self::Cut, _) | (Self::DropReplies, Direction::Reply) => Duration::MAX,
            (Self::Delay(delay), Direction::Reply) => delay,
            _ => Duration::ZERO,
        }
    }
}

fn listen() -> io::Result<(tokio::runtime::Runtime, TcpListener)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    Ok((runtime, listener))
}

async fn accept(listener: TcpListener, target: SocketAddr, shared: Arc<Shared>) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(crate::eventually::POLL).await;
            continue;
        };
        let mut network = shared.network.subscribe();
        let link = Link { resets: network.borrow().resets, shared: shared.clone() };
        tokio::spawn(async move {
            tokio::select! {
                _ = network.wait_for(|network| network.resets != link.resets) => {}
                () = link.serve(client, target) => {}
            }
        });
    }
}

/// One client's connection.
struct Link {
    shared: Arc<Shared>,
    resets: u64,
}

impl Link {
    async fn serve(&self, mut client: TcpStream, target: SocketAddr) {
        self.pass(Direction::Request, Instant::now(), || ()).await;
        let Ok(mut server) = TcpStream::connect(target).await else {
            return self.pass(Direction::Reply, Instant::now(), || ()).await;
        };
        let _ = (client.set_nodelay(true), server.set_nodelay(true));
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::join!(
            self.pump(Direction::Request, from_client, to_server),
            self.pump(Direction::Reply, from_server, to_client)
        );
    }

    /// Carries one direction until its sender has ended or its receiver is gone.
    async fn pump(&self, direction: Direction, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) {
        // Reading runs ahead of writing, so that the delays of successive reads do not add up.
        let (queue, mut queued) = mpsc::channel(BACKLOG);
        let read = async {
            let mut buffer = vec![0; 16 * 1024];
            loop {
                let length = from.read(&mut buffer).await.unwrap_or(0);
                if queue.send((Instant::now(), buffer[..length].to_vec())).await.is_err()
                    || length == 0
                {
                    return std::future::pending().await;
                }
            }
        };
        let write = async {
            while let Some((sent, bytes)) = queued.recv().await {
                if bytes.is_empty() {
                    self.pass(direction, sent, || ()).await;
                    return to.shutdown().await;
                }
                self.deliver(direction, sent, &bytes, &to).await?;
            }
            Ok(())
        };
        tokio::select! { () = read => {}, _ = write => {} }
    }

    async fn deliver(
        &self,
        direction: Direction,
        sent: Instant,
        mut bytes: &[u8],
        to: &WriteHalf<'_>,
    ) -> io::Result<()> {
        while !bytes.is_empty() {
            to.writable().await?;
            let write = || {
                let (mut last_request, now) = (self.shared.last_request(), Instant::now());
                let written = to.try_write(bytes)?;
                if direction == Direction::Request {
                    *last_request = Some(now);
                }
                io::Result::Ok(written)
            };
            match self.pass(direction, sent, write).await {
                Ok(written) => bytes = &bytes[written..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Waits until what was sent at `sent` may arrive, and calls `arrive` before the fault can change.
    async fn pass<T>(&self, direction: Direction, sent: Instant, arrive: impl FnOnce() -> T) -> T {
        let mut changes = self.shared.network.subscribe();
        loop {
            let remaining = {
                let network = changes.borrow_and_update();
                let fault = if network.resets == self.resets { network.fault } else { Fault::Cut };
                let remaining = fault.latency(direction).saturating_sub(sent.elapsed());
                if remaining.is_zero() {
                    return arrive();
                }
                remaining
            };
            let _ = tokio::time::timeout(remaining, changes.changed()).await;
        }
    }
}
