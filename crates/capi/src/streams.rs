//! The caller's raw streams, each adopted when it is first seen.

use crate::first_streams::FirstStreams;
use crate::status::{Outcome, StowageStatus, fail, invalid};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::c_void;
use stowage::allocator::Lock;
use stowage::cuda::Cuda;
use stowage::executor::Executor;
use stowage::{Device, Stream};

/// `CU_STREAM_LEGACY`, the other name of the null stream.
const LEGACY: usize = 1;

#[derive(Debug)]
pub(crate) struct Streams {
    device: Device,
    /// `None` on the host, which has no streams.
    cuda: Option<Cuda>,
    by_handle: Lock<BTreeMap<usize, Adopted>>,
    first: FirstStreams,
}

#[derive(Debug, Clone)]
struct Adopted {
    stream: Stream,
    /// The driver's number for it, which unlike its handle is never reused.
    id: Option<u64>,
    /// Its owner never destroys it, so another engine that has borrowed it cannot retire it.
    is_permanent: bool,
}

fn key(raw: *mut c_void) -> usize {
    if raw.addr() == LEGACY { 0 } else { raw.addr() }
}

impl Streams {
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            cuda: device.executor::<Cuda>().cloned(),
            by_handle: Lock::default(),
            first: FirstStreams::new(),
        }
    }

    #[inline]
    pub fn exist(&self) -> bool {
        self.cuda.is_some()
    }

    pub fn cuda(&self) -> Outcome<&Cuda> {
        self.cuda
            .as_ref()
            .ok_or_else(|| invalid("the device is not one of CUDA"))
    }

    /// The stream behind a handle, or `None` on the host.
    ///
    /// # Safety
    /// The stream is alive, and stays so until it is retired.
    pub unsafe fn get(&self, raw: *mut c_void) -> Outcome<Option<Stream>> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.adopted(raw) }?.map(|(stream, _)| stream.into_owned()))
    }

    /// As [`get`](Self::get), with the default stream on the host.
    ///
    /// # Safety
    /// As for `get`.
    pub unsafe fn get_or_default(&self, raw: *mut c_void) -> Outcome<Stream> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.get(raw) }?.map_or_else(|| self.device.default_stream(), Ok)?)
    }

    /// As [`get_or_default`](Self::get_or_default), for a stream that is never destroyed.
    ///
    /// # Safety
    /// The stream lives as long as the process.
    pub unsafe fn permanent(&self, raw: *mut c_void) -> Outcome<Stream> {
        // SAFETY: the caller's promise.
        let stream = unsafe { self.get_or_default(raw) }?;
        if let Some(known) = self.by_handle.lock().get_mut(&key(raw)) {
            known.is_permanent = true;
        }
        if let Some(cuda) = &self.cuda {
            // SAFETY: the caller's promise.
            unsafe { cuda.watch_for_captures(raw) };
        }
        Ok(stream)
    }

    /// As [`get`](Self::get), but not during a graph capture: the graph would go on using the
    /// memory after it was freed.
    ///
    /// # Safety
    /// As for `get`.
    #[inline(always)]
    pub unsafe fn for_allocation(&self, raw: *mut c_void) -> Outcome<Option<Cow<'_, Stream>>> {
        // SAFETY: the caller's promise.
        let Some((stream, maybe_captured)) = (unsafe { self.adopted(raw) })? else {
            return Ok(None);
        };
        if maybe_captured
            && let (Some(cuda), Some(native)) = (&self.cuda, stream.native::<Cuda>())
            && cuda.is_capturing(&native)?
        {
            let message = "the stream is being captured into a graph; allocate before the capture, or see stowage_graph_pool_begin";
            return Err(fail(StowageStatus::Unsupported, message));
        }
        Ok(Some(stream))
    }

    /// Also says whether the stream may be under capture: the driver then gives no number for it.
    #[inline(always)]
    unsafe fn adopted(&self, raw: *mut c_void) -> Outcome<Option<(Cow<'_, Stream>, bool)>> {
        let Some(cuda) = &self.cuda else {
            return match raw.is_null() {
                true => Ok(None),
                false => Err(invalid("the host has no streams; pass NULL")),
            };
        };
        // The legacy stream is never destroyed or captured.
        let created = key(raw) != 0;
        // SAFETY: the caller's promise.
        let id = created.then(|| unsafe { cuda.stream_id(raw) });
        let id = id.transpose()?.flatten();
        let stream = match self.first.get((key(raw), id)) {
            Some(stream) => Cow::Borrowed(stream),
            // SAFETY: the caller's promise.
            None => Cow::Owned(unsafe { self.find_or_adopt(raw, id) }?),
        };
        Ok(Some((stream, created && id.is_none())))
    }

    /// # Safety
    /// As for [`get`](Self::get).
    #[inline(never)]
    unsafe fn find_or_adopt(&self, raw: *mut c_void, id: Option<u64>) -> Outcome<Stream> {
        let find = |new: Option<&Stream>| {
            let mut by_handle = self.by_handle.lock();
            let known = match by_handle.entry(key(raw)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(vacant) => vacant.insert(Adopted {
                    stream: new?.clone(),
                    id,
                    is_permanent: false,
                }),
            };
            known.id = known.id.or(id);
            Some(known.clone())
        };
        let known = match find(None) {
            Some(known) => known,
            None => {
                // SAFETY: the caller's promise. If another thread adopts it first, this one retires.
                let stream = unsafe { Cuda::adopt_stream(&self.device, raw) }?;
                find(Some(&stream)).unwrap_or(Adopted {
                    stream,
                    id,
                    is_permanent: false,
                })
            }
        };
        if id.is_some() && id != known.id {
            // No freed memory waits for a fence of the old stream then, so nothing is lost with it.
            if self.device.tracks_all_work() && !known.is_permanent {
                self.forget(&known.stream)?;
                // SAFETY: the caller's promise.
                return unsafe { self.find_or_adopt(raw, id) };
            }
            return Err(invalid(format_args!(
                "an earlier stream at {raw:?} was destroyed without stowage_retire_stream, and its \
                 work may still run; synchronize the device, then retire this handle"
            )));
        }
        if id.is_some() || key(raw) == 0 {
            self.first.offer((key(raw), id), &known.stream);
        }
        Ok(known.stream)
    }

    pub fn retire(&self, raw: *mut c_void) -> Outcome {
        let known = self.by_handle.lock().get(&key(raw)).cloned();
        (known.filter(|known| !known.is_permanent))
            .map_or(Ok(()), |known| self.forget(&known.stream))
    }

    fn forget(&self, stream: &Stream) -> Outcome {
        self.first.retire(stream);
        stream.retire()?;
        (self.by_handle.lock()).retain(|_, other| other.stream.id() != stream.id());
        Ok(())
    }
}
