# Compiles a small AlphaZero network from plain arrays, evaluates positions from several tasks, and takes new weights.
#
#   julia --project=julia examples/self_play.jl

using Convolt
using Convolt: BatchNorm, Conv, Dense, Network, Residual

const SIDE, PLANES, WIDTH = 8, 8, 32

# With Flux, these arrays would be `layer.weight`, `layer.bias`, and a batch norm's `γ`, `β`, `μ` and `σ²`.
conv(side, from, to) = Conv(randn(Float32, side, side, from, to) / Float32(side * sqrt(from)))
norm(channels) = BatchNorm(ones(channels), zeros(channels), zeros(channels), ones(channels))
dense(from, to) = Dense(randn(Float32, to, from) / Float32(sqrt(from)), zeros(to))

block() = Residual(conv(3, WIDTH, WIDTH), norm(WIDTH), :relu, conv(3, WIDTH, WIDTH), norm(WIDTH))

random_network() = Network(
    (SIDE, SIDE, PLANES);
    trunk = [conv(3, PLANES, WIDTH), norm(WIDTH), :relu, block(), :relu, block(), :relu],
    policy = [conv(1, WIDTH, 2), norm(2), :relu, dense(2SIDE^2, SIDE^2 + 1), :softmax],
    value = [conv(1, WIDTH, 1), norm(1), :relu, dense(SIDE^2, 64), :relu, dense(64, 1), :tanh],
)

function play(engine, worker)
    boards = Float32.(rand(Bool, SIDE, SIDE, PLANES, 5))
    policy, value = engine(boards)  # 65×5 and 1×5
    return "worker $worker: move $(argmax(policy[:, 1])), value $(value[1])"
end

engine = Convolt.compile(random_network(); max_batch = 8)
println(engine)
foreach(println, asyncmap(worker -> play(engine, worker), 1:3))

refit!(engine, random_network())  # as after a round of training
println(play(engine, 1))
