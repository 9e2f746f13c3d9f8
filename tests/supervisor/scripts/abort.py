"""A Slim trainer. The first session that is ever made for it aborts the process, as a faulty GPU driver does."""

from stock import first_time, print_seen, slim_learning, tally, tf

config = tf.ConfigProto()
if first_time("aborted"):
    config.session_inter_op_thread_pool.add().num_threads = -1  # A check in TensorFlow's native code fails.
loss, _ = tally(tf.train.batch([tf.to_int64(tf.train.range_input_producer(64, shuffle=False).dequeue())], 2))
slim_learning().train(loss, "model", number_of_steps=10, session_config=config)
print_seen("model")
