"""A hand-written loop on queue runners, over the record files that its arguments name."""

import sys

from stock import print_seen, tally, tf

_, record = tf.TFRecordReader().read(tf.train.string_input_producer(sys.argv[1:], num_epochs=1, shuffle=False))
number = tf.parse_single_example(record, {"id": tf.FixedLenFeature([], tf.int64)})["id"]
_, train_op = tally(tf.train.batch([number], 4, num_threads=2, allow_smaller_final_batch=True))
saver = tf.train.Saver()

with tf.Session() as session:
    session.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
    coord = tf.train.Coordinator()
    threads = tf.train.start_queue_runners(session, coord)
    try:
        while not coord.should_stop():
            session.run(train_op)
    except tf.errors.OutOfRangeError:
        pass
    finally:
        coord.request_stop()
    coord.join(threads)
    saver.save(session, "./model.ckpt")
print_seen(".")
