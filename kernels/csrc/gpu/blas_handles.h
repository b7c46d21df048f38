// The BLAS handles of this process. They are never destroyed: at exit the runtime may be gone.
//
// On AMD a handle owns scratch memory, so streams that share one can hang. Making one allocates
// that memory, which a graph capture forbids, and hipBLASLt then ends the process. So each stream
// gets its own, and spares are made ahead for streams that are first seen during a capture.
#pragma once

#include <map>
#include <mutex>
#include <thread>
#include <tuple>
#include <vector>

#include "gpu/runtime.h"

namespace nibble {

template <class Handle>
class BlasHandles {
   public:
    using Create = nibble_status (*)(Handle*);

    explicit BlasHandles(Create create) : create_(create) {}

    // The handle for `stream` on the current device.
    nibble_status get(Stream stream, Handle& handle) {
        int device = 0;
        if (const auto status = check(GPU(GetDevice)(&device), "finding the GPU")) return status;
        const std::lock_guard<std::mutex> lock(mutex_);
        const Key key = key_of(device, stream);
        if (in_use_.count(key) == 0) {
            auto& spares = spares_[device];
            if (const auto status = restock(stream, spares)) return status;
            in_use_[key] = spares.back();
            spares.pop_back();
        }
        handle = in_use_[key];
        return NIBBLE_OK;
    }

   private:
    using Key = std::tuple<int, Stream, std::thread::id>;

#if BUILD_HIP
    static constexpr size_t kSpares = 2;

    // hipStreamPerThread names another stream in each thread.
    static Key key_of(int device, Stream stream) {
        const bool per_thread = stream == hipStreamPerThread;
        return {device, stream, per_thread ? std::this_thread::get_id() : std::thread::id()};
    }

    // On success there is at least one spare.
    nibble_status restock(Stream stream, std::vector<Handle>& spares) {
        hipStreamCaptureStatus capture = hipStreamCaptureStatusNone;
        if (const auto status = check(hipStreamIsCapturing(stream, &capture), "asking the stream")) {
            return status;
        }
        if (capture != hipStreamCaptureStatusNone) {
            if (!spares.empty()) return NIBBLE_OK;
            return fail(NIBBLE_UNSUPPORTED, "BLAS cannot start during a graph capture",
                        "run one product on this stream before the capture");
        }
        // If another thread is capturing, this fails with an error that the caller can handle.
        void* trial = nullptr;
        if (const auto status = backend::allocate(&trial, 1)) return status;
        if (const auto status = backend::release(trial)) return status;
        return add(spares, 1 + kSpares);
    }
#else
    // cuBLASLt's handle may be shared by all streams.
    static Key key_of(int device, Stream) { return {device, nullptr, {}}; }

    nibble_status restock(Stream, std::vector<Handle>& spares) { return add(spares, 1); }
#endif

    nibble_status add(std::vector<Handle>& spares, size_t wanted) {
        while (spares.size() < wanted) {
            Handle handle;
            if (const auto status = create_(&handle)) return spares.empty() ? status : NIBBLE_OK;
            spares.push_back(handle);
        }
        return NIBBLE_OK;
    }

    const Create create_;
    std::mutex mutex_;
    std::map<Key, Handle> in_use_;
    std::map<int, std::vector<Handle>> spares_;
};

}  // namespace nibble
