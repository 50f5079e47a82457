// Plain, correct kernels with the names and parameters of the 2026 library.
// Put 1 for any one `PLANTED(...)`, and a kernel has that fault of the library instead.
#define ID(axis) ((int)get_global_id(axis))
#define COUNT(axis) ((int)get_global_size(axis))
#define FOR(i, count) for (int i = 0; i < (count); i++)
#define G global float
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define ROW (ID(0) * COUNT(2) + ID(2))
#define PLANTED(name) 0
#define CLEAR(at) if (flagged) status[at] = 0

float squash(float x, int kind) {
    if (kind == 0) return tanh(x);
    if (kind == 1) return 1 / (1 + exp(-x));
    return kind == 2 && x < 0 ? 0.01f * x : x;
}

float product(G *a, G *b, int width, int step) {
    float sum = 0;
    FOR(d, width) sum += a[d] * b[d * step];
    return sum;
}

void softmax(G *row, int count, int step) {
    float top = -1e30f, sum = 0;
    FOR(j, count) top = fmax(top, row[j * step]);
    FOR(j, count) sum += row[j * step] = exp(row[j * step] - top);
    FOR(j, count) row[j * step] /= fmax(sum, 1);
}

// Turns logits into weights, and mixes values whose rows lie `step` apart.
void attend(G *p, G *v, G *y, int keys, int width, int step, int spacing) {
    softmax(p, keys, 1);
    FOR(d, width) y[d] = product(p, v + d * spacing, keys, step);
}

// Over axis 1 of the work-group.
float group_total(float own, local float *scratch, bool largest) {
    scratch[get_local_id(1)] = own;
    SYNC;
    float total = scratch[0];
    for (int j = 1; j < get_local_size(1); j++)
        total = largest ? fmax(total, scratch[j]) : total + scratch[j];
    if (!PLANTED(two reductions share their scratch)) SYNC;
    return total;
}

kernel void SpikeMHAttention(G *x, G *bias, G *p, G *y, int width, int mask) {
    local float scratch[1024];
    const int part = COUNT(2) * width;
    x += ID(2) * width;
    float logit = product(x + 3 * part * ID(0), x + 3 * part * ID(1) + part, width, 1);
    logit = mask && ID(1) < ID(0) ? -INFINITY : logit + (ID(0) == ID(1) ? bias[ID(0)] : 0);
    const float weight = exp(logit - group_total(logit, scratch, true));
    p += ROW * COUNT(1);
    p[ID(1)] = weight / group_total(weight, scratch, false);
    barrier(CLK_GLOBAL_MEM_FENCE);
    for (int d = ID(1); d < width; d += COUNT(1))
        y[ROW * width + d] = product(p, x + 2 * part + d, COUNT(1), 3 * part);
}

kernel void MultiScaleRelativeAttentionOut(G *q, G *k, G *v, G *key_bias, G *value_bias, G *content,
                                           G *position, G *p, G *y, int width) {
    local float logits[1024];
    const int keys = COUNT(1), step = COUNT(2) * width, own = ID(1) * step + ID(2) * width;
    const int seen = max((keys + ID(2)) / (ID(2) + 1), min(keys, 3));
    float logit = 0, top = -INFINITY, sum = 0;
    FOR(d, width) {
        const int at = ROW * width + d;
        logit += (q[at] + content[at] + key_bias[own + d]) * k[own + d];
        logit += (q[at] + position[at]) * key_bias[own + d];
    }
    if (ID(1) < seen) logits[ID(1)] = logit / sqrt((float)width);
    SYNC;
    if (ID(1)) return;
    FOR(j, PLANTED(a maximum takes in unwritten scratch) ? keys : seen) top = fmax(top, logits[j]);
    FOR(j, seen) sum += exp(logits[j] - top);
    p += ROW * keys;
    FOR(j, keys) p[j] = j < seen ? exp(logits[j] - top) / sum : 0;
    FOR(d, width)
        y[ROW * width + d] = product(p, v + own + d, keys, step) + product(p, value_bias + own + d, keys, step);
}

kernel void MH2PyrAttentionOut(G *q, G *kv, G *p, G *y, int width, int key_heads, int window) {
    const int keys = COUNT(1), step = 2 * key_heads * width;
    if (ID(1)) return;
    kv += ID(2) % key_heads * width, p += ROW * keys;
    FOR(j, keys) {
        const int skipped = PLANTED(only the last component is multiplied) ? width - 1 : 0;
        const float logit =
            product(q + ROW * width + skipped, kv + j * step + skipped, width - skipped, 1) / sqrt((float)width);
        p[j] = abs(j - ID(0)) <= (window + 1) / 2 ? logit : -INFINITY;
    }
    softmax(p, keys, 1);
    if (PLANTED(earlier keys are dropped)) FOR(j, ID(0)) p[j] = 0;
    FOR(d, width) y[ROW * width + d] = product(p, kv + step / 2 + d, keys, step);
}

kernel void MHMaskAttentionOut(G *q, G *kv, G *p, G *mask, G *y, int width, int key_heads, float level) {
    const int keys = COUNT(1), step = 2 * key_heads * width;
    if (ID(1)) return;
    kv += ID(2) % key_heads * width, p += ROW * keys;
    FOR(j, keys) {
        const float logit = product(q + ROW * width, kv + j * step, width, 1) / sqrt((float)width);
        p[j] = mask[ROW * keys + j] < level ? -INFINITY : logit;
    }
    const float raw = p[0];
    attend(p, kv + step / 2, y + ROW * width, keys, width, step, 1);
    if (PLANTED(a lone masked key gives its score) && keys == 1) FOR(d, width) y[ROW * width + d] = raw;
}

kernel void QIndexAttention(G *q, G *kv, G *p, G *chosen, G *y, int width, int key_heads) {
    const int keys = COUNT(1), step = 2 * key_heads * width;
    if (ID(1)) return;
    q += ((int)chosen[ROW] * COUNT(2) + ID(2)) * width;
    kv += ID(2) % key_heads * 2 * width, p += ROW * keys;
    FOR(j, keys) p[j] = product(q, kv + j * step, width, 2);
    const float raw = p[0];
    attend(p, kv + 1, y + ROW * width, keys, width, step, 2);
    if (PLANTED(a lone indexed key gives its score) && keys == 1) FOR(d, width) y[ROW * width + d] = raw;
}

kernel void ProbAttentionQeuryImp(G *q, G *kv, G *chosen, G *y, int width) {
    local float logits[1024];
    const int slots = PLANTED(over 64 sampled keys share slots) ? 64 : 1024;
    const int key = (int)chosen[ID(1) * COUNT(2) + ID(2)] * COUNT(2) + ID(2);
    float top = -INFINITY, sum = 0;
    logits[ID(1) % slots] = product(q + ROW * width, kv + 2 * width * key, width, 2);
    SYNC;
    if (ID(1)) return;
    FOR(j, COUNT(1)) top = fmax(top, logits[j % slots]), sum += logits[j % slots];
    y[ROW] = top - sum / COUNT(1);
}

kernel void MaskAttention(G *q, G *kv, G *p, G *mask, G *y, int width, int key_heads) {
    const int keys = COUNT(1), step = 2 * key_heads * width;
    if (ID(1)) return;
    kv += ID(2) % key_heads * width, p += ROW * keys, mask += ID(0) * keys;
    FOR(j, keys) {
        const float logit = product(q + ROW * width, kv + j * step, width, 1) / sqrt((float)width);
        p[j] = mask[j] != 0 ? mask[j] * logit : -INFINITY;
    }
    attend(p, kv + step / 2, y + ROW * width, keys, width, step, 1);
}

kernel void MaskAttentionComplex(G *q, G *kv, G *p, G *mask, G *y, int width, int key_heads) {
    const int keys = COUNT(1), step = 4 * key_heads * width;
    if (ID(1)) return;
    q += ROW * 2 * width, kv += ID(2) % key_heads * 2 * width, p += ROW * keys;
    FOR(j, keys) {
        float real = 0;
        FOR(d, 2 * width) real += (d % 2 ? -1 : 1) * q[d] * kv[j * step + d];
        p[j] = log(mask[ROW * keys + j]) + (PLANTED(the product is discarded) ? 0 : real / sqrt((float)width));
    }
    attend(p, kv + step / 2, y + ROW * 2 * width, keys, 2 * width, step, 1);
}

kernel void GlobalLocalAttention(G *q, G *kv, G *p, G *mask, G *labels, G *y, int width, int keys, int near) {
    const int step = 2 * COUNT(2) * width;
    if (ID(1)) return;
    q += ROW * width, y += ROW * width, kv += ID(2) * 2 * width, p += ROW / 2 * (keys + near);
    if (ID(2) % 2 == 0) {
        FOR(j, keys) p[j] = product(q, kv + j * step, width, 2);
        attend(p, kv + 1, y, keys, width, step, 2);
        return;
    }
    p += keys, labels += ID(0) * near;
    float sum = PLANTED(idle work-items join the softmax) ? COUNT(1) - near : 0;
    FOR(j, near) sum += p[j] = exp(product(q, kv + (int)labels[j] * step, width, 2) * mask[ID(0) * near + j]);
    FOR(j, near) p[j] /= sum;
    FOR(d, width) {
        y[d] = 0;
        FOR(j, near) y[d] += p[j] * kv[(int)labels[j] * step + 2 * d + 1];
    }
}

// Keeps no weights. Those below `level` drop out. Returns the logarithm of the total.
float flash(G *q, G *k, G *v, G *y, int first, int keys, int width, int step, float level, int written) {
    float total = 0, kept = 0;
    for (int j = first; j < keys; j++) total += exp(product(q, k + j * step, width, 1) / sqrt((float)width));
    FOR(d, written) y[d] = 0;
    for (int j = first; j < keys; j++) {
        const float weight = exp(product(q, k + j * step, width, 1) / sqrt((float)width)) / total;
        if (weight < level) continue;
        kept += weight;
        FOR(d, written) y[d] += weight * v[j * step + d];
    }
    if (level > 0 && !PLANTED(kept weights are not renormalized)) FOR(d, written) y[d] /= kept;
    return log(total);
}

kernel void MHFlashAttention(G *q, G *kv, G *totals, G *y, int width, int keys, int mask) {
    const int part = COUNT(2) * width;
    const int written = PLANTED(only a component for each work-item) ? min(width, COUNT(1)) : width;
    if (ID(1)) return;
    kv += ID(2) * width;
    totals[ROW] = flash(q + ROW * width, kv, kv + part, y + ROW * width, mask * ID(0), keys, width, 2 * part, 0, written);
}

kernel void MHFlashSTCA(G *q, G *x, G *totals, G *y, int width, int keys, int mask) {
    if (ID(1)) return;
    totals[ROW] = flash(q + ROW * width, x, x, y + ROW * width, mask * ID(0), keys, width, width, 0, width);
}

kernel void MHCrossAttvsSim(G *q, G *k, G *v, G *prototypes, G *levels, G *totals, G *y, G *alike,
                            int width, int keys) {
    const int own = ID(2) * width, step = COUNT(2) * width, at = ROW * width;
    if (ID(1)) return;
    flash(q + at, k + own, v + own, y + at, 0, keys, width, step, levels[ROW], width);
    totals[ROW] = flash(q + at, k + own, prototypes + own, alike + at, 0, keys, width, step, levels[ROW], width);
}

kernel void DiagMatMult(G *diagonal, G *x, G *y, int kind) {
    local float factor;
    const int row = ID(2) * COUNT(0) + ID(0), at = row * COUNT(1) + ID(1);
    if ((PLANTED(the diagonal is never loaded) ? COUNT(1) : ID(1)) == 0) factor = diagonal[row];
    SYNC;
    y[at] = squash(factor * x[at], kind);
}

kernel void InterpolationAttention(G *x, G *w, G *a, G *places, G *adjacency, G *h, G *p, G *y, int width) {
    const int nodes = COUNT(0), own = ID(0) * width;
    for (int d = ID(1); d < width; d += nodes) {
        h[own + d] = product(x + own, w + d * width, width, 1);
        if (PLANTED(part of a group skips a barrier)) SYNC;
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (ID(1)) return;
#define PROJECTED(j, d) \
    (PLANTED(rows come from other work-groups) ? h[j * width + d] : product(x + j * width, w + d * width, width, 1))
    adjacency += ID(0) * nodes, p += ID(0) * nodes;
    FOR(j, nodes) {
        adjacency[j] = fmax(product(places + own, places + j * width, width, 1), 0);
        p[j] = product(h + own, a, width, 1);
        FOR(d, width) p[j] += PROJECTED(j, d) * a[width + d];
    }
    softmax(adjacency, nodes, 1);
    softmax(p, nodes, 1);
    FOR(d, width) {
        float sum = 0;
        FOR(j, nodes) sum += p[j] * PROJECTED(j, d);
        y[own + d] = squash(sum, 2);
    }
}

int rounded_up(int count, int group) { return (count + group - 1) / group * group; }

kernel void AdaptSpatialNorm(G *x, G *weights, global float2 *moments, G *y) {
    const int nodes = COUNT(2), at = ID(2) * COUNT(0) + ID(0);
    float mean = 0, square = 0;
    if (ID(1)) return;
    FOR(j, PLANTED(a ragged row of weights is read on) ? rounded_up(nodes, COUNT(1)) : nodes) {
        const float value = x[j * COUNT(0) + ID(0)], weight = weights[ID(2) * nodes + j];
        mean += weight * value, square += weight * value * value;
    }
    const float variance = square - mean * mean, deviation = variance > 0 ? sqrt(variance) : 1;
    moments[at] = (float2)(mean, deviation);
    y[at] = (x[at] - mean) / deviation;
}

kernel void ChebStep(G *support, G *terms, int step) {
    const int nodes = COUNT(1), size = nodes * nodes, at = ID(1) * nodes + ID(2);
    if (ID(0)) return;
    if (step <= 3) terms[at] = ID(1) == ID(2);
    if (step == 2 || step == 3) terms[size + at] = support[at];
    if (step < 3) return;
    G *last = step == 3 ? support : terms + (step - 2) * size;
    const int count = PLANTED(the third term reads on) && step == 3 ? rounded_up(nodes, COUNT(0)) : nodes;
    terms[(step - 1) * size + at] =
        2 * product(support + ID(1) * nodes, last + ID(2), count, nodes) - terms[(step - 3) * size + at];
}

kernel void SignificantNeighborsSampling(G *x, G *first, G *second, G *nearest, int width) {
    local float far[2][129];
    const int near = COUNT(1);
    FOR(list, 2) {
        G *other = x + (int)(list ? second : first)[ID(1)] * width;
        float sum = 0;
        FOR(d, width) sum += pown(x[ID(0) * width + d] - other[d], 2);
        far[list][ID(1)] = sum;
    }
    SYNC;
    FOR(list, 2) {
        const float own = far[list][ID(1)];
        int rank = 0;
        FOR(other, 2) FOR(j, near) {
            if (PLANTED(candidates collide in a slot) && j == ID(1)) continue;
            rank += far[other][j] < own || (far[other][j] == own && other * near + j < list * near + ID(1));
        }
        if (rank < near) nearest[ID(0) * near + rank] = (list ? second : first)[ID(1)];
    }
}

kernel void SparseMHScores(G *x, G *others, G *y, float sparse) {
    const int near = COUNT(1), heads = COUNT(2);
    float low = INFINITY, high = -INFINITY;
    if (ID(1)) return;
    y += ID(0) * near * heads + ID(2);
    FOR(j, near) {
        y[j * heads] = x[2 * ID(0) * heads + ID(2)] + x[(2 * (int)others[ID(0) * near + j] + 1) * heads + ID(2)];
        low = fmin(low, y[j * heads]), high = fmax(high, y[j * heads]);
    }
    FOR(j, near) if (y[j * heads] < (high - low) * sparse + low) y[j * heads] = -INFINITY;
    softmax(y, near, heads);
}

kernel void SparseSoftMax(G *x, G *y, G *places, int kept) {
    const int width = COUNT(1);
    x += ID(0) * width, y += ID(0) * kept;
    int rank = 0;
    FOR(j, PLANTED(a ragged last block is ranked whole) && width > 64 ? rounded_up(width, 64) : width) {
        const int other = j < width ? j : j - 64;
        rank += x[other] > x[ID(1)] || (x[other] == x[ID(1)] && j < ID(1));
    }
    if (rank < kept) y[rank] = x[ID(1)], places[ID(0) * kept + rank] = ID(1);
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (!ID(1)) softmax(y, kept, 1);
}

kernel void FeedForwardMultWinConvWPad(G *w, G *x, G *y, global int *widths, int length, int step,
                                       int filters, int kind) {
    const int width = widths[ID(1)], start = ID(0) * step - width / 2;
    const int position = ID(2) * COUNT(0) + ID(0);
    y += (PLANTED(the index leaves out the window) ? position : position * COUNT(1) + ID(1)) * filters;
    FOR(part, ID(1)) w += (widths[part] + 1) * filters;
    for (int f = 0; f < filters; f++, w += width + 1) {
        float sum = w[width];
        FOR(k, width) if (start + k >= 0 && start + k < length) sum += w[k] * x[ID(2) * length + start + k];
        y[f] = squash(sum, kind);
    }
}

kernel void FeatureSmoothing(G *x, G *y, int reach) {
    y += ID(0) * (PLANTED(positions overlap by a row) ? reach : reach + 1) * COUNT(1) + ID(1);
    FOR(side, reach + 1) {
        const int first = max(ID(0) - side, 0), count = min(ID(0) + side + 1, COUNT(0)) - first;
        float sum = 0;
        FOR(j, count) sum += x[(first + j) * COUNT(1) + ID(1)];
        y[side * COUNT(1)] = sum / (count + (PLANTED(the far edge counts a row more) && ID(0) + side >= COUNT(0)));
    }
}

kernel void STFS(G *x, G *by_row, G *by_column, G *y) {
    const int size = COUNT(0) * COUNT(1), at = ID(0) * COUNT(1) + ID(1);
    const float share = ID(2) < 3 ? by_row[ID(0)] : by_column[ID(1)];
    const float value = x[PLANTED(the input is read a tensor on) ? size + at : at];
    y[ID(2) * size + at] = value * (!ID(2) ? 1 : ID(2) % 2 ? share : 1 - share);
}

kernel void AddToStack(G *x, G *past, int depth) {
    const int width = COUNT(0), lanes = COUNT(1);
    past += ID(2) * depth * width + ID(0);
    for (int block = (depth - 1) / lanes; block >= 0; block--) {
        const int age = block * lanes + ID(1);
        const float value = age >= depth ? 0 : age ? past[(age - 1) * width] : x[ID(2) * width + ID(0)];
        barrier(PLANTED(the stack moves behind a local fence) ? CLK_LOCAL_MEM_FENCE : CLK_GLOBAL_MEM_FENCE);
        if (age < depth) past[age * width] = value;
    }
}

kernel void AggregationByTime(G *x, G *past, G *y, int depth, int levels) {
    const int size = COUNT(0) * COUNT(1), at = ID(1) * COUNT(0) + ID(0);
    const int step = PLANTED(the stride takes in the levels) ? size * levels : size;
    y[at] = x[at];
    for (int level = 1, span = 2; level < levels; level++, span *= 2) {
        float sum = 0;
        for (int age = span - 1; age < min(2 * span - 1, depth); age++) sum += past[age * step + at];
        y[level * size + at] = sum / span;
    }
}

kernel void ConcatByLabel(G *x, G *labels, G *table1, G *table2, G *y, int width, int width1, int width2,
                          int frame1, int frame2, int period1, int period2) {
    const int label = PLANTED(a negative label is an index) ? labels[ID(0)] : fmax(labels[ID(0)], 0);
    const int d = ID(1);
    y += ID(0) * (width + width1 + width2) + d;
    if (ID(2) == 0 && d < width) y[0] = x[ID(0) * width + d];
    if (ID(2) == 1 && d < width1) y[width] = table1[label / frame1 % period1 * width1 + d];
    if (ID(2) == 2 && d < width2) y[width + width1] = table2[label / frame2 % period2 * width2 + d];
}

kernel void PScan(G *factors, G *x, G *gains, G *y) {
    float value = 0;
    if (ID(0)) return;
    FOR(i, COUNT(0)) {
        const int at = i * COUNT(1) + ID(1);
        const bool passes = PLANTED(even positions pass through) && i % 2 == 0;
        y[at] = value = passes ? x[at] : (factors[at] * value + x[at]) * gains[at];
    }
}

kernel void SSM2D_FeedForward(G *ah, G *b1, G *b2, G *x1, G *x2, G *c1, G *c2, G *delta1, G *delta2,
                              G *hidden, G *y) {
    const int units = COUNT(0), width = COUNT(1), size = units * width, at = ID(0) * width + ID(1);
    FOR(side, 2) {
        const int own = (2 * ID(0) + side) * width + ID(1);
        hidden[side * size + at] = ah[own] + ah[2 * size + own] + (side ? b2[ID(0)] * x2[at] : b1[ID(0)] * x1[at]);
    }
    barrier(PLANTED(states pass behind a local fence) ? CLK_LOCAL_MEM_FENCE : CLK_GLOBAL_MEM_FENCE);
    float sum = 0;
    FOR(j, units) {
        const int pair = j * units + ID(0), state = j * width + ID(1);
        sum += c1[pair] * delta1[pair] * hidden[state] + c2[pair] * delta2[pair] * hidden[size + state];
    }
    y[at] = sum;
}

kernel void MHFAT(G *q, G *kv, G *scales, G *p, G *y, int width, int mask) {
    const int keys = COUNT(1), step = 2 * COUNT(2) * width;
    if (ID(1)) return;
    kv += ID(2) * width, p += ROW * keys, scales += ROW * keys;
    FOR(j, keys) {
        const bool hidden = scales[j] == 0 || (mask && j < ID(0));
        p[j] = hidden ? -INFINITY : scales[j] * product(q + ROW * width, kv + j * step, width, 1);
    }
    attend(p, kv + step / 2, y + ROW * width, keys, width, step, 1);
}

kernel void SparseSoftmaxHausdorff(G *a, G *b, G *y, G *places, int width, int kept) {
    local float gaps[PLANTED(only 64 gaps fit) ? 64 : 1024];
    const int pair = ID(1) * COUNT(2) + ID(2);
    float sum = 0, total = 0;
    gaps[ID(0)] = fabs(a[ID(1) * width + ID(0)] - b[ID(2) * width + ID(0)]);
    SYNC;
    if (ID(0)) return;
    FOR(d, width) {
        int rank = 0;
        FOR(e, width) rank += gaps[e] > gaps[d] || (gaps[e] == gaps[d] && e < d);
        if (rank < kept) places[pair * kept + rank] = d, total += exp(gaps[d]), sum += exp(gaps[d]) * gaps[d];
    }
    y[pair] = sum / total;
}

kernel void MarketStateDensity(G *past, G *y, int depth, int side, float step) {
    const int width = COUNT(0), bins = 2 * side + 1;
    past += ID(2) * depth * width + ID(0);
    for (int bin = ID(1); bin < bins; bin += PLANTED(only a bin for each work-item) ? bins : COUNT(1)) {
        float count = 0;
        FOR(age, depth) count += clamp((int)floor((past[0] - past[age * width]) / step), -side, side) == bin - side;
        y[(ID(2) * bins + bin) * width + ID(0)] = count / depth;
    }
}

// Of equal scores, the older one. `sense` turns that round.
bool is_worse(G *ages, G *scores, G *valid, int at, int than, int sense) {
    if (!valid[at] || !valid[than]) return valid[at] != valid[than] ? !valid[at] : at < than;
    return scores[at] != scores[than] ? scores[at] < scores[than] : sense * (ages[at] - ages[than]) > 0;
}

kernel void CogDriverRankTCMInsertPending(G *memory, G *ages, G *scores, G *valid, G *x, int depth,
                                          int width, int variables) {
    local int worst_of[PLANTED(only 64 work-items can offer a slot) ? 64 : 1024];
    const int end = depth * variables, across = PLANTED(ties between work-items go the other way) ? -1 : 1;
    int worst = min(ID(1), depth - 1) * variables + ID(0);
    for (int at = worst; at < end; at += width * variables)
        if (is_worse(ages, scores, valid, at, worst, 1)) worst = at;
    worst_of[ID(1)] = worst;
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (ID(1)) return;
    FOR(lane, width) if (is_worse(ages, scores, valid, worst_of[lane], worst, across)) worst = worst_of[lane];
    for (int at = ID(0); at < end; at += variables) ages[at] += valid[at];
    FOR(d, width) memory[worst * width + d] = x[ID(0) * width + d];
    ages[worst] = valid[worst] = 1, scores[worst] = 0;
}

kernel void FQF_Sample(G *q, G *p, G *draws, G *y) {
    local float row[PLANTED(only 64 quantiles can be sampled) ? 64 : 1024];
    const int count = COUNT(0);
    float mass = 0, sum = 0;
    int at = 0;
    row[ID(0)] = p[ID(1) * count + ID(0)];
    SYNC;
    if (ID(0)) return;
    FOR(j, count) mass += row[j];
    while (at < count - 1 && (sum += row[at]) < draws[ID(1)] * mass) at++;
    y[ID(1)] = q[ID(1) * count + at];
}

float spectrum(float share, int measure, float level, float mean_weight) {
    const float tail = fmin(share / level, 1);
    if (measure == 1) return tail;
    if (measure == 2) return mix(tail, share, mean_weight);
    if (measure == 3 && level > 0) return expm1(-level * share) / expm1(-level);
    return measure == 4 ? 1 - pow(fmax(1 - share, 0), level) : share;
}

kernel void FQF_SRMForward(G *q, G *p, G *y, int measure, float level, float mean_weight) {
    local float row[PLANTED(only 64 quantiles can be weighed) ? 64 : 1024];
    float mass = 0, sum = 0, before = 0, risk = 0;
    row[ID(0)] = p[ID(1) * COUNT(0) + ID(0)];
    SYNC;
    if (ID(0)) return;
    FOR(j, COUNT(0)) mass += row[j];
    FOR(j, COUNT(0)) {
        const float after = spectrum((sum += row[j]) / mass, measure, level, mean_weight);
        risk += q[ID(1) * COUNT(0) + j] * (after - before), before = after;
    }
    y[ID(1)] = risk;
}

bool is_small_power_of_two(int count) { return count <= 64 && popcount(count) == 1; }

kernel void FQF_MonotoneRearrange(G *q, G *p, G *sorted_q, G *sorted_p, G *order, G *notes) {
    const int count = COUNT(0), own = ID(0), row = ID(1) * count;
    if (PLANTED(only a small power of two is rearranged) && !is_small_power_of_two(count)) return;
    q += row, p += row, notes += 6 * ID(1);
    int at = row;
    FOR(j, count) {  // NaN ranks as infinity, or two would share a place
        const float other = fmin(q[j], INFINITY), value = fmin(q[own], INFINITY);
        at += other < value || (other == value && j < own);
    }
    sorted_q[at] = q[own], sorted_p[at] = p[own], order[at] = own;
    if (own) return;
    FOR(k, 6) notes[k] = k == 3;
    FOR(j, count - 1) notes[0] += q[j + 1] < q[j], notes[1] += fmax(q[j] - q[j + 1], 0);
    FOR(k, 2) notes[k] /= max(count - 1, 1);
    FOR(j, count) notes[2] += p[j], notes[3] = fmin(notes[3], p[j]), notes[4] = fmax(notes[4], p[j]);
}

kernel void RAGScore(G *query, G *centroids, G *used, G *y, int count, int width) {
    G *own = centroids + ID(0) * width;
    const float lengths = sqrt(product(query, query, width, 1)) * sqrt(product(own, own, width, 1));
    y[ID(0)] = used[ID(0)] > 0 ? product(query, own, width, 1) / lengths : -FLT_MAX;
}

// An index and its score. Without `paired`, the source holds only scores.
float2 candidate(G *source, bool paired, int at, int count) {
    const float score = at >= count ? -FLT_MAX : source[paired ? 2 * at + 1 : at];
    return score > -FLT_MAX ? (float2)(paired ? source[2 * at] : at, score) : (float2)(-1, -FLT_MAX);
}

void keep_best(G *source, bool paired, global float2 *y, int count, int lanes, int kept) {
    const int block = ID(0) / lanes;
    const float2 own = candidate(source, paired, ID(0), count);
    int rank = 0;
    for (int at = block * lanes; at < (block + 1) * lanes; at++) {
        const float2 other = candidate(source, paired, at, count);
        rank += other.y != own.y ? other.y > own.y : other.x != own.x ? other.x < own.x : at < ID(0);
    }
    if (rank < kept) y[block * kept + rank] = own;
}

kernel void RAGPartial(G *scores, global float2 *y, int count, int lanes, int kept) {
    if (PLANTED(only a small power of two is ranked) && !is_small_power_of_two(lanes)) return;
    keep_best(scores, false, y, count, lanes, kept);
}

kernel void RAGMerge(G *pairs, global float2 *y, int count, int lanes, int kept) {
    if (PLANTED(only a small power of two is merged) && !is_small_power_of_two(lanes)) return;
    keep_best(pairs, true, y, count, lanes, kept);
}

kernel void RAGTokenGate(G *x, G *y, G *relevance, G *w, G *share, int tokens, int width, float sharpness) {
    *share = 0;
    FOR(j, tokens) if (x[(j + 1) * width - 2] > 0) *share = squash(sharpness * (*relevance - w[1]), 1);
    FOR(at, tokens * width) y[at] = *share * x[at];
}

kernel void ScenarioForecastForward(G *x, G *prototypes, G *pairs, G *summaries, G *same_pairs, G *residuals,
                                    G *logits, G *doubts, G *z, G *u, G *p, int scenarios, int horizon,
                                    int width, int phase, G *log_p, G *log_u, int variables, G *valid, G *w1,
                                    G *w2, G *w3, int count1, int count2, int count3) {
    const int d = ID(0), own = ID(1) * width + d, size = variables * width;
    float sum = 0;
    if (PLANTED(over 256 numbers give no forecast) && size > 256) return;
    FOR(h, horizon) {
        const int step = (ID(2) * variables + ID(1)) * horizon + h, at = step * width + d;
        sum += prototypes[at];
        if (phase) z[at] = x[own] + prototypes[at] + residuals[at];
        if (phase && !d) u[step] = clamp(doubts[step] + 0.001f, 0.001f, 10.0f), log_u[step] = log(u[step] + 1e-6f);
        if (!phase) FOR(side, 2) {
            const int place = (2 * step + side) * width + d;
            pairs[place] = same_pairs[place] = side ? prototypes[at] : x[own];
        }
    }
    if (!phase) summaries[2 * ID(2) * size + own] = x[own], summaries[(2 * ID(2) + 1) * size + own] = sum / horizon;
    if (!own && phase) log_p[ID(2)] = log(p[ID(2)] + 1e-6f);
    if (!own && !phase) valid[ID(2)] = 1;
}

kernel void INFNetBGU(global float2 *moves, G *series, G *context, G *plans, G *new_series, G *new_context,
                      G *new_plans, int units, int variables, int tokens, int scenarios) {
    const int part = clamp(ID(2) - variables + 1, 0, 2), row = ID(0), width = COUNT(1);
    if (row >= (part == 0 ? units : part == 1 ? tokens : scenarios)) return;
    const float2 move = moves[(ID(2) + (part == 2) * row) * width + ID(1)];
    const int at = (!part * ID(2) * units + row) * width + ID(1);
    G *x = part == 0 ? series : part == 1 ? context : plans;
    G *y = part == 0 ? new_series : part == 1 ? new_context : new_plans;
    y[at] = x[at] * (1 + squash(move.x, 1)) + move.y;
}

kernel void CSLSTM_FeedForward(global float4 *gates, G *memory, G *y) {
    const int at = ID(1) * COUNT(0) + ID(0);
    const float4 own = gates[at];
    const float excess = pown(1 + exp(-own.s0), 2) - 1;
    const float kept = 1 - tanh(PLANTED(the forget gate exceeds 1) ? -excess : excess);
    memory[at] = kept * memory[at] + tanh(squash(own.s1, 1)) * tanh(own.s2);
    y[at] = squash(own.s3, 1) * tanh(memory[at]);
}

kernel void GRU(G *gates, G *state, G *y) {
    const int width = COUNT(1), at = ID(0) * width + ID(1);
    G *fresh = gates + 6 * ID(0) * width + ID(1), *past = fresh + 3 * width;
    const float update = squash(*fresh + *past, 1), reset = squash(fresh[width] + past[width], 1);
    y[at] = (1 - update) * state[at] + update * tanh(fresh[2 * width] + reset * past[2 * width]);
}

kernel void FloatToSpike(G *x, G *levels, G *y) {
    y[ID(0)] = fabs(x[ID(0)]) < levels[ID(0)] ? 0 : sign(x[ID(0)]);
    x[ID(0)] -= y[ID(0)] * levels[ID(0)];
}

kernel void FeedForwardMultWinConv(G *w, G *x, G *y, global int *widths, int length, int parts, int filters,
                                   int kind) {
    const int part = ID(0) / filters % parts, width = widths[part];
    x += ID(1) * length;
    FOR(j, parts) x += widths[j] * (ID(0) / filters / parts + (j < part));
    FOR(j, part) w += (widths[j] + 1) * filters;
    w += ID(0) % filters * (width + 1);
    y[ID(1) * COUNT(0) + ID(0)] = squash(product(w, x, width, 1) + w[width], kind);
}

kernel void FeedForwardMaskMultWinConv(G *w, G *x, G *gates, G *y, int size, int width, int parts, int kind) {
    const int row = ID(2) * COUNT(0) + ID(0);
    float sum = 0;
    FOR(part, parts) {
        G *own = w + ((ID(2) * parts + part) * COUNT(1) + ID(1)) * (width + 1);
        const int at = row * parts + part;
        if (gates[at] > 0) sum += gates[at] * (product(own, x + at * width, width, 1) + own[width]);
    }
    y[row * COUNT(1) + ID(1)] = squash(sum, kind);
}

kernel void PeriodNorm(G *x, global float2 *moments, G *y, int length) {
    const int span = COUNT(1), start = ID(2) * length + ID(0) * span, count = min(span, length - ID(0) * span);
    float mean = 0, variance = 0;
    if (ID(1)) return;
    FOR(j, count) mean += x[start + j] / count;
    FOR(j, count) variance += pown(x[start + j] - mean, 2) / count;
    moments[ID(2) * COUNT(0) + ID(0)] = (float2)(mean, sqrt(variance));
    FOR(j, count) y[start + j] = variance > 0 ? (x[start + j] - mean) / sqrt(variance) : 0;
}

kernel void AttentNorm(G *x, G *weights, G *means, G *deviations, G *y, int length, int span) {
    const int start = ID(2) * length + ID(0) * span, count = min(span, length - ID(0) * span);
    const int at = ID(2) * COUNT(0) + ID(0);
    float square = 0;
    if (ID(1)) return;
    x += start, weights += ID(2) * span;
    FOR(j, count) square += weights[j] * x[j] * x[j];
    const float mean = means[at] = product(weights, x, count, 1), variance = square - mean * mean;
    deviations[at] = variance > 0 ? sqrt(variance) : 1;
    FOR(j, count) y[start + j] = (x[j] - mean) / deviations[at];
}

kernel void RandomWalk(G *x, G *shares, G *y, int width) {
    float sum = 1;
    if (ID(1)) return;
    FOR(j, width) sum += x[ID(0) * width + j];
    shares[ID(0)] = 1 / sum;
    FOR(j, width) y[ID(0) * width + j] = x[ID(0) * width + j] / sum;
}

void over_largest(G *row, int count) {
    float top = 0;
    FOR(j, count) top = fmax(top, row[j]);
    if (top > 0) FOR(j, count) row[j] /= top;
}

kernel void CalcDistance(G *x, G *y, int width, int groups, int scaled, G *status, int flagged) {
    const int nodes = COUNT(0), row = (ID(2) * nodes + ID(0)) * nodes;
    CLEAR(row + ID(1));
    if (ID(1)) return;
    x += ID(2) * nodes * width;
    FOR(j, nodes) {
        y[row + j] = 0;
        FOR(d, width) y[row + j] += pown(x[ID(0) * width + d] - x[j * width + d], 2);
    }
    if (scaled) over_largest(y + row, nodes);
}

kernel void MaskByDistance(G *real, G *imaginary, G *y, int width) {
    const int nodes = COUNT(0), own = ID(0) * width;
    if (ID(1)) return;
    y += ID(0) * nodes;
    FOR(j, nodes) {
        float sum = 0;
        if (j != ID(0)) FOR(d, width) {
            const int other = j * width + d;
            sum += pown(hypot(real[own + d], imaginary[own + d]) - hypot(real[other], imaginary[other]), 2);
        }
        y[j] = sqrt(sum);
    }
    over_largest(y, nodes);
    FOR(j, nodes) y[j] = 1 - y[j];
}

kernel void ConcatDiff(G *x, G *y, int lag) {
    const int rows = PLANTED(rows are counted in the work-group) ? get_local_size(0) : COUNT(0);
    const int width = COUNT(1), at = ID(0) * width + ID(1);
    y[at + ID(0) * width] = x[at];
    y[at + (ID(0) + 1) * width] = ID(0) + lag < rows ? x[at] - x[at + lag * width] : 0;
}

kernel void DilatedDifference(G *x, global int *lags, G *y) {
    const int rows = COUNT(0), width = COUNT(2), other = ID(0) + lags[ID(1)];
    y[ID(1) * rows * width + ROW] = other >= 0 && other < rows ? x[ROW] - x[other * width + ID(2)] : 0;
}

kernel void DilatedCorrelation(G *x, global int *lags, G *y, int width) {
    const int other = ID(0) + (ID(2) % 2 ? -1 : 1) * lags[ID(2) / 2];
    if (ID(1)) return;
    y[ROW] = other >= 0 && other < COUNT(0) ? product(x + ID(0) * width, x + other * width, width, 1) : 0;
}

kernel void LinearUpsample(G *x, G *y) {
    const int width = COUNT(1), at = ID(0) * width + ID(1);
    const float before = ID(0) ? x[at - width] : 0, share = COUNT(2) > 1 ? ID(2) / (COUNT(2) - 1.0f) : 1;
    y[ROW * width + ID(1)] = before + share * (x[at] - before);
}

kernel void TSPositonEncoder(global float2 *x, G *times, global float2 *y, G *periods) {
    const int at = (ID(0) * COUNT(1) + ID(1)) * COUNT(2) + ID(2);
    const float half_turns = ldexp(times[ID(0)] / periods[ID(2)], ID(1) + 1);
    y[at] = x[at] + (float2)(sinpi(half_turns), cospi(half_turns));
}

// Kernels of earlier years that now have offsets, a status for each result, or another loss.
// Their launches go by the last axis that a body spells out, so `ID` will not do for that.

kernel void SumMatrix(G *a, G *b, G *y, int width, float factor, int gap_a, int gap_b, int gap_y,
                      G *status, int flagged) {
    const int row = ID(0);
    FOR(d, width) {
        y[row * (width + gap_y) + d] = (a[row * (width + gap_a) + d] + b[row * (width + gap_b) + d]) * factor;
        CLEAR(row * width + d);
    }
}

kernel void SumVecMatrix(G *vector, G *x, G *y, float factor, int from_vector, int from_x, int from_y,
                         G *status, int flagged) {
    const int at = (ID(2) * COUNT(0) + ID(0)) * COUNT(1) + ID(1);
    y[from_y + at] = (vector[from_vector + ID(2) * COUNT(1) + ID(1)] + x[from_x + at]) * factor;
    CLEAR(at);
}

kernel void MatMult(G *a, G *b, G *y, int depth, int each, int from_a, int from_b, int from_y,
                    G *status, int flagged) {
    const int row = get_global_id(2) * COUNT(0) + ID(0), at = row * COUNT(1) + ID(1);
    b += from_b + each * ID(2) * depth * COUNT(1) + ID(1);
    y[from_y + at] = product(a + from_a + row * depth, b, depth, COUNT(1));
    CLEAR(at);
}

kernel void MatMultGrad(G *a, G *to_a, G *b, G *to_b, G *grad, int depth, int each, int from_a, int from_to_a,
                        int from_b, int from_to_b, int from_grad) {
    const int rows = COUNT(0), columns = COUNT(1), variable = get_global_id(2), row = variable * rows + ID(0);
    const int matrix = each * variable * depth * columns, sharing = each ? rows : rows * COUNT(2);
    a += from_a, to_a += from_to_a, b += from_b + matrix, to_b += from_to_b + matrix, grad += from_grad;
    if (!ID(1)) FOR(k, depth) to_a[row * depth + k] = product(grad + row * columns, b + k * columns, columns, 1);
    if (row % sharing == 0) FOR(k, depth) {
        float sum = 0;
        FOR(j, sharing) sum += a[(row + j) * depth + k] * grad[(row + j) * columns + ID(1)];
        to_b[k * columns + ID(1)] = sum;
    }
}

kernel void GateElementMul(G *a, G *b, G *gate, G *y, G *status, int flagged) {
    y[ID(0)] = gate[ID(0)] * a[ID(0)] + (1 - gate[ID(0)]) * b[ID(0)];
    CLEAR(ID(0));
}

kernel void VAE_FeedForward(G *x, G *noise, G *y, G *status, int flagged) {
    const int at = get_global_id(1) * COUNT(0) + ID(0);
    y[at] = x[ID(0)] + exp(0.5f * x[COUNT(0) + ID(0)]) * noise[at];
    CLEAR(at);
}

kernel void VAE_CalcHiddenGradient(G *x, G *to_x, G *noise, G *grad, float weight) {
    const int mean = ID(0), spread = COUNT(0) + mean;
    to_x[mean] = grad[mean] - weight * x[mean];
    to_x[spread] = (grad[mean] * noise[mean] * exp(x[spread] / 2) - weight * expm1(x[spread])) / 2;
}
