// Typed arrays, from and to the raw little-endian bytes that NumPy uses.

const ARRAYS = {
  bool: Uint8Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  float16: globalThis.Float16Array ?? Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};

// For each call, an array for each input.
export async function readFeeds({ inputs, calls }) {
  const feeds = Array.from({ length: calls }, () => []);
  for (const { dtype, blob } of inputs) {
    const stack = new ARRAYS[dtype](await blob.arrayBuffer());
    const size = stack.length / calls;
    feeds.forEach((feed, call) => feed.push(stack.subarray(call * size, (call + 1) * size)));
  }
  return feeds;
}

export function toBase64(array) {
  const address = new FileReaderSync().readAsDataURL(new Blob([array]));
  return address.split(",")[1] ?? "";
}
