#ifndef FLOWIR_LINALG_EXT_OPS
#define FLOWIR_LINALG_EXT_OPS

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def LinalgExt_Dialect : Dialect {
  let name = "linalg_ext";
  let cppNamespace = "::flowir::linalg_ext";
  let summary = "Structured ops that `linalg.generic` says badly";
  let description = [{
    Each op works on tensors and takes the shapes of its results from its `outs`
    operands. A region holds scalar code, and may use scalars from above.
  }];
}

class LinalgExt_Op<string mnemonic, list<Trait> traits = []>
    : Op<LinalgExt_Dialect, mnemonic, traits>;

class LinalgExt_RegionOp<string mnemonic, list<Trait> traits = []>
    : LinalgExt_Op<mnemonic, !listconcat(traits, [
        RecursiveMemoryEffects, SingleBlock])> {
  let regions = (region SizedRegion<1>:$body);
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def LinalgExt_FloatTensor : RankedTensorOf<[AnyFloat]>;
def LinalgExt_IndexTensor : RankedTensorOf<[AnySignlessIntegerOrIndex]>;

def LinalgExt_AttentionOp : LinalgExt_Op<"attention", [
    NoMemoryEffect, AllTypesMatch<["output", "result"]>]> {
  let summary = "Scaled dot-product attention";
  let description = [{
    Computes `softmax(scale * query * transpose(key) + mask) * value`, with the
    softmax over the keys. After any number of common batch dimensions, `query`
    is `M x D`, `key` is `N x D`, `value` is `N x E`, the optional `mask` is
    `M x N` and `output` is `M x E`. The contents of `output` are ignored.

    All operands have the element type of `scale`, but if that is `f32`, then
    `query`, `key` and `value` may all be `f16` or all be `bf16`. A target may
    round the softmax's result to the type of `value`.

    With a positive `softcap`, each scaled score `s` becomes
    `softcap * tanh(s / softcap)` before the mask is added.

    A row whose scores are all `-inf` gives NaN, or zeros with
    `zero_masked_rows`. With no keys the result is zero. A target need not read
    a key or a value that the mask hides with `-inf`, so a NaN there may or may
    not reach the result.

    ```mlir
    %r = linalg_ext.attention
        ins(%q, %k, %v : tensor<8x4x16xf32>, tensor<8x6x16xf32>, tensor<8x6x32xf32>)
        scale(%s : f32) mask(%m : tensor<8x4x6xf32>)
        outs(%o : tensor<8x4x32xf32>) zero_masked_rows -> tensor<8x4x32xf32>
    ```
  }];
  let arguments = (ins LinalgExt_FloatTensor:$query, LinalgExt_FloatTensor:$key,
                       LinalgExt_FloatTensor:$value, AnyFloat:$scale,
                       Optional<LinalgExt_FloatTensor>:$mask,
                       LinalgExt_FloatTensor:$output,
                       UnitAttr:$zero_masked_rows,
                       OptionalAttr<F64Attr>:$softcap);
  let results = (outs LinalgExt_FloatTensor:$result);
  let assemblyFormat = [{
    `ins` `(` $query `,` $key `,` $value `:`
        type($query) `,` type($key) `,` type($value) `)`
    `scale` `(` $scale `:` type($scale) `)`
    (`mask` `(` $mask^ `:` type($mask) `)`)?
    `outs` `(` $output `:` type($output) `)`
    (`zero_masked_rows` $zero_masked_rows^)? attr-dict `->` type($result)
  }];
  let hasVerifier = 1;
}

def LinalgExt_ArgCompareOp : LinalgExt_RegionOp<"arg_compare", [
    AllTypesMatch<["index_init", "index"]>]> {
  let summary = "Position of the best element along a dimension";
  let description = [{
    Visits `input` along `dimension` in order, starting from `value_init` and
    `index_init`, which lack that dimension. The region takes a candidate and
    the best value so far. It yields the new best value, and whether the
    candidate's position replaces the index. So the region alone decides ties,
    NaN and signed zero. The best value is an optional second result.

    ```mlir
    %i = linalg_ext.arg_compare dimension(1) ins(%x : tensor<4x9xf32>)
        outs(%low, %zero : tensor<4xf32>, tensor<4xi64>) {
    ^bb0(%candidate: f32, %best: f32):
      %wins = arith.cmpf ogt, %candidate, %best : f32
      %new = arith.select %wins, %candidate, %best : f32
      linalg_ext.yield %new, %wins : f32, i1
    } -> tensor<4xi64>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, AnyRankedTensor:$value_init,
                       LinalgExt_IndexTensor:$index_init, I64Attr:$dimension);
  let results = (outs LinalgExt_IndexTensor:$index,
                      Optional<AnyRankedTensor>:$value);
  let assemblyFormat = [{
    `dimension` `(` $dimension `)` `ins` `(` $input `:` type($input) `)`
    `outs` `(` $value_init `,` $index_init `:`
        type($value_init) `,` type($index_init) `)`
    attr-dict-with-keyword $body `->` type($index) (`,` type($value)^)?
  }];
}

def LinalgExt_TopkOp : LinalgExt_RegionOp<"topk", [
    AllTypesMatch<["values_init", "values"]>,
    AllTypesMatch<["indices_init", "indices"]>]> {
  let summary = "The first k elements in a given order, and their positions";
  let description = [{
    Sorts `input` along `dimension` and keeps the first k elements, where k is
    the size of the `outs` operands along it. Their contents are ignored. The
    region says whether its first argument comes before its second. Where it
    gives the same answer both ways round, the lower position comes first.

    ```mlir
    %v, %i = linalg_ext.topk dimension(1) ins(%x : tensor<4x9xf32>)
        outs(%v0, %i0 : tensor<4x3xf32>, tensor<4x3xi64>) {
    ^bb0(%a: f32, %b: f32):
      %before = arith.cmpf ogt, %a, %b : f32
      linalg_ext.yield %before : i1
    } -> tensor<4x3xf32>, tensor<4x3xi64>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, AnyRankedTensor:$values_init,
                       LinalgExt_IndexTensor:$indices_init, I64Attr:$dimension);
  let results = (outs AnyRankedTensor:$values, LinalgExt_IndexTensor:$indices);
  let assemblyFormat = [{
    `dimension` `(` $dimension `)` `ins` `(` $input `:` type($input) `)`
    `outs` `(` $values_init `,` $indices_init `:`
        type($values_init) `,` type($indices_init) `)`
    attr-dict-with-keyword $body `->` type($values) `,` type($indices)
  }];
}

def LinalgExt_ScanOp : LinalgExt_RegionOp<"scan", [
    AllTypesMatch<["output", "result"]>,
    AllTypesMatch<["accumulator", "total"]>]> {
  let summary = "Running reduction along a dimension";
  let description = [{
    Folds `input` along `dimension` in order, starting from `accumulator`, which
    lacks that dimension. The region takes the running value and an element, and
    yields the next running value. `result` holds the running value after each
    element, or before it with `exclusive`, and `total` holds the last one. The
    contents of `output` are ignored.

    ```mlir
    %sums, %total = linalg_ext.scan dimension(1) ins(%x : tensor<4x9xf32>)
        outs(%out, %zero : tensor<4x9xf32>, tensor<4xf32>) {
    ^bb0(%running: f32, %element: f32):
      %sum = arith.addf %running, %element : f32
      linalg_ext.yield %sum : f32
    } -> tensor<4x9xf32>, tensor<4xf32>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, AnyRankedTensor:$output,
                       AnyRankedTensor:$accumulator, I64Attr:$dimension,
                       UnitAttr:$exclusive);
  let results = (outs AnyRankedTensor:$result, AnyRankedTensor:$total);
  let assemblyFormat = [{
    `dimension` `(` $dimension `)` (`exclusive` $exclusive^)?
    `ins` `(` $input `:` type($input) `)`
    `outs` `(` $output `,` $accumulator `:`
        type($output) `,` type($accumulator) `)`
    attr-dict-with-keyword $body `->` type($result) `,` type($total)
  }];
}

def LinalgExt_ScatterOp : LinalgExt_RegionOp<"scatter", [
    AllTypesMatch<["original", "result"]>]> {
  let summary = "Combine slices into a tensor at positions from data";
  let description = [{
    `updates` is a list of slices, whose dimensions line up with the last ones
    of `original`. Row `u` of `indices` says where slice `u` starts: its column
    `i` is the offset along dimension `dimension_map[i]`, and other offsets are
    zero. The region takes an update and the current element, and yields the new
    element. Slices are applied in order, so positions may repeat. A position
    outside `original` fails at run time.

    ```mlir
    %r = linalg_ext.scatter dimension_map [0]
        ins(%rows, %where : tensor<3x8xf32>, tensor<3x1xi32>)
        outs(%table : tensor<20x8xf32>) {
    ^bb0(%update: f32, %current: f32):
      %sum = arith.addf %update, %current : f32
      linalg_ext.yield %sum : f32
    } -> tensor<20x8xf32>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$updates, LinalgExt_IndexTensor:$indices,
                       AnyRankedTensor:$original,
                       DenseI64ArrayAttr:$dimension_map);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    `dimension_map` $dimension_map
    `ins` `(` $updates `,` $indices `:` type($updates) `,` type($indices) `)`
    `outs` `(` $original `:` type($original) `)`
    attr-dict-with-keyword $body `->` type($result)
  }];
}

def LinalgExt_WinogradTransformOp : LinalgExt_Op<"winograd_transform", [
    Pure, AllTypesMatch<["output", "result"]>]> {
  let summary = "Image tiles into or out of the domain of Winograd's F(4x4, 3x3)";
  let description = [{
    Takes an `N x H x W x C` image to `N x tH x tW x 6 x 6 x C` tiles. Tile
    `(i, j)` is `transpose(B) * d * B`, where `d` is the 6x6 window at
    `(4i, 4j)`, zero beyond the image, and `B` is for the points 0, 1, -1, 2, -2
    and infinity. With `inverse` it takes tiles `m` to the image that is made of
    the 4x4 blocks `transpose(A) * m * A`, cropped. The contents of `output` are
    ignored.

    The transforms spread an infinity or a NaN over its tile. So `direct` may
    give the inverse the image and the `3 x 3 x C x F` filter, from which it
    computes again each result that is not finite.

    Integers wrap. For them the last row of `A` is doubled, so that the
    transform of a filter of bytes, in whole numbers, fits 16 bits.

    The CPU target makes this op. A source program may not have it.

    ```mlir
    %tiles = linalg_ext.winograd_transform ins(%x : tensor<1x10x10x8xf32>)
        outs(%o : tensor<1x2x2x6x6x8xf32>) -> tensor<1x2x2x6x6x8xf32>
    ```
  }];
  let arguments = (ins RankedTensorOf<[F32, I16, I32]>:$source,
                       Variadic<RankedTensorOf<[F32]>>:$direct,
                       RankedTensorOf<[F32, I16, I32]>:$output,
                       UnitAttr:$inverse);
  let results = (outs RankedTensorOf<[F32, I16, I32]>:$result);
  let assemblyFormat = [{
    (`inverse` $inverse^)? `ins` `(` $source `:` type($source) `)`
    (`direct` `(` $direct^ `:` type($direct) `)`)?
    `outs` `(` $output `:` type($output) `)` attr-dict `->` type($result)
  }];
  let hasVerifier = 1;
}

def LinalgExt_YieldOp : LinalgExt_Op<"yield", [
    Pure, Terminator,
    ParentOneOf<["ArgCompareOp", "TopkOp", "ScanOp", "ScatterOp"]>]> {
  let summary = "Ends the region of a `linalg_ext` op";
  let description = [{
    Hands scalars to the enclosing op, which says what they mean.

    ```mlir
    linalg_ext.yield %new, %wins : f32, i1
    ```
  }];
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif // FLOWIR_LINALG_EXT_OPS
