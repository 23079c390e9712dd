//! The C heap, on top of Rust's allocator. It is all that libwebp's decoder needs of a C library.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr;

/// Each block starts with its size, which `free` is not told, padded to C's strictest alignment.
const HEADER: usize = 16;

fn layout(size: usize) -> Option<Layout> {
    Layout::from_size_align(size.checked_add(HEADER)?, HEADER).ok()
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut u8 {
    calloc(1, size)
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    let Some(layout) = count.checked_mul(size).and_then(layout) else {
        return ptr::null_mut();
    };
    // SAFETY: the layout is not empty, and a block that is not null has room for the header.
    unsafe {
        let block = alloc::alloc_zeroed(layout);
        if block.is_null() {
            return block;
        }
        block.cast::<usize>().write(layout.size());
        block.add(HEADER)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(memory: *mut u8) {
    if !memory.is_null() {
        // SAFETY: C frees only what `calloc` returned, so the header precedes it and holds its size.
        unsafe {
            let block = memory.sub(HEADER);
            alloc::dealloc(
                block,
                Layout::from_size_align_unchecked(block.cast::<usize>().read(), HEADER),
            );
        }
    }
}
